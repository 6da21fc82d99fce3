"""The code that calls CARLA's client. `sim_bridge.carla_process` runs it in the client's own interpreter.

It must run on Python 3.10, and may import only `carla`, NumPy, the standard library and this package.
"""
