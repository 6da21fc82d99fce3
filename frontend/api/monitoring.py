"""Routes for the health check and metrics."""

import prometheus_client
from fastapi import APIRouter, Request, Response

from frontend.api.authentication import TeamStore
from workers.services import monitoring

router = APIRouter()


@router.get("/health", responses={503: {"description": "The database or the broker is unreachable."}})
def check_health(request: Request, response: Response) -> dict[str, bool]:
    checks = monitoring.check_health(request.app.state.store, request.app.state.broker)
    is_healthy = all(checks.values())
    response.status_code = 200 if is_healthy else 503
    return {"ok": is_healthy, **checks}


@router.get("/metrics", response_class=Response)
def get_metrics(store: TeamStore) -> Response:
    """Prometheus metrics of the caller's team."""
    content = prometheus_client.generate_latest(monitoring.TeamMetrics(store))
    return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)
