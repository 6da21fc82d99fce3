# Each frame draws its camera from these ranges. A single number fixes a setting.
height: [1.2, 1.5]  # metres above the road
pitch: [-2, 3]      # degrees; positive looks up
fov: 50             # horizontal, in degrees
yaw: [-5, 5]        # degrees from the lane's direction; positive looks right
