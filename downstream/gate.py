"""The quality gate, which accepts or rejects a scored batch."""

from typing import Any

from downstream.gain import Gain
from scenemill.config.scoring import GateConfig
from scenemill.core.schema import StrictModel

NOT_EVALUATED_REASON = "no gain was measured, which needs a recipe with `score.train` and `score.val`"
_MAX_COPIED_FRACTION = 0.5


class GateDecision(StrictModel):
    accepted: bool | None
    """None means "not evaluated": no gain on real images was measured."""
    reason: str


def evaluate_gate(gate: GateConfig | None, report: dict[str, Any] | None) -> GateDecision:
    """`report` is the content of report.json. Without a `gate`, only a significant loss is rejected."""
    if not report or not report["gain"]:
        return GateDecision(accepted=None, reason=NOT_EVALUATED_REASON)
    uses_focus = gate is not None and gate.classes == "focus"
    if uses_focus and not report["focus_gain"]:
        missing_classes = ", ".join(report["focus"]) or "focus class"
        return GateDecision(accepted=False, reason=f"the validation photos show no {missing_classes}")
    gain = Gain.model_validate(report["focus_gain" if uses_focus else "gain"])
    classes = ", ".join(report["focus"]) if uses_focus else "all classes"
    measurement = f"{gain.mean:+.2f} ({gain.verdict}) on {classes}"
    if not gate:
        return GateDecision(accepted=gain.verdict != "loss", reason=f"{measurement}, and there is no gate")
    copied_count = report.get("copied", 0)
    if copied_count and copied_count > _MAX_COPIED_FRACTION * sum(batch["count"] for batch in report["batches"]):
        reason = f"{measurement}, but {copied_count} samples are copies of the training photos, which add no data"
        return GateDecision(accepted=False, reason=reason)
    requires_significance = gate.require_significance
    if "clear" not in gate.explicit_keys:
        requires_significance = gate.min_gain >= 0 and gain.interval is not None
    accepted = gain.mean >= gate.min_gain and (gain.verdict == "gain" or not requires_significance)
    requirement = f"at least {gate.min_gain:+g}" + (", and a clear gain" if requires_significance else "")
    return GateDecision(accepted=accepted, reason=f"{measurement}; the gate asks for {requirement}")
