"""One task's settings, each checked by itself and then against the others."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any, get_args

from mcdist.errors import McdistError
from mcdist.settings.groups import (
    DEFAULTS,
    SETTINGS,
    UNLESS_SAVED,
    ControlSettings,
    EstimateSettings,
    ExecutionSettings,
    Method,
    OutputSettings,
    PolicySettings,
    ProblemSettings,
    QHat,
    SelectSettings,
    StudySettings,
    plain,
    usual_lookahead,
)


class Settings:
    """One task's settings, checked. Those of other tasks stand at their defaults."""

    def __init__(self, task: str, given: Mapping[str, Any]) -> None:
        self.task = task
        values = {name: _checked(name, value) for name, value in given.items()}
        self._left_open = [name for name in UNLESS_SAVED if values.get(name) is None]
        values |= {name: UNLESS_SAVED[name] for name in self._left_open}
        if values.get("known_means") and "control_variates" not in values["estimators"]:
            values["estimators"] = [*values["estimators"], "control_variates"]
        self.record = {name: plain(values[name]) for name in given}

        def group(kind: Any) -> Any:
            return kind(**{spec.name: values[spec.name] for spec in fields(kind) if spec.name in values})

        self.problem: ProblemSettings = group(ProblemSettings)
        self.policies: PolicySettings = group(PolicySettings)
        self.estimates: EstimateSettings = group(EstimateSettings)
        self.select: SelectSettings = group(SelectSettings)
        self.study: StudySettings = group(StudySettings)
        self.control: ControlSettings = group(ControlSettings)
        self.execution: ExecutionSettings = group(ExecutionSettings)
        self.output: OutputSettings = group(OutputSettings)
        self._check_policies()
        self._check_estimates()
        self._check_control()
        self._check_running()

    def take_from_saved(self, saved: Mapping[str, Any]) -> None:
        """Saved episodes keep their discount and sign, unless the user gave others."""
        taken = {name: saved[name] for name in self._left_open if name in saved}
        self.problem = replace(self.problem, **taken)
        self.record |= taken

    def choose_method(self, usual: Method) -> None:
        self.record["method"] = self.control.method or usual
        if self.record["lookahead"] is None:
            self.record["lookahead"] = usual_lookahead(self.record)
        self.control = replace(self.control, method=self.record["method"], lookahead=self.record["lookahead"])
        if self.control.method == "safe":
            self.refuse(["lookahead"], "does not apply to method=safe, which solves the model of a log's counts.")
        else:
            self.refuse(["min_count"], "is for method=safe.")
        if self.control.baseline == "safe":
            raise McdistError("safe learns from a log, and a baseline on an env. Use method=safe.")

    def refuse(self, names: Iterable[str], why: str) -> None:
        """A setting is used or refused, never ignored. `why` follows its name."""
        for name in names:
            if name in self.record and self.record[name] != DEFAULTS[name]:
                raise McdistError(f"{name} {why}")

    # Each of these refuses settings that contradict one another.

    def _check_candidates(self) -> None:
        if self.policies.targets is not None:
            self.refuse(["grid"], "varies the keywords of one target. Give target and grid, or else targets.")
        elif not self.select.grid:
            raise McdistError("select needs candidates: give targets, or a target and a grid of its keywords.")

    def _check_policies(self) -> None:
        if self.policies.targets is not None:
            self.refuse(["target", "blend"], "and targets exclude each other: give one or the other.")
        if self.task == "select":
            self._check_candidates()
        if self.problem.scenarios:
            of_several = ["targets", "blend", "behavior", "behavior_epsilon", "save"]
            self.refuse(of_several, "does not go with scenarios, in which one target plays its own episodes.")
        elif not self.policies.several:
            self.refuse(["compare_to"], "names one of several targets. Give targets.")
            self.refuse(["margin", "fail_if"], "is about a comparison, so it needs targets. On a log, one is enough.")
        if self.policies.behavior is None:
            self.refuse(["behavior_kwargs"], "needs a behavior that is a function.")
        if self.policies.behavior is not None:
            self.refuse(["behavior_estimated"], "speaks of the log's own probabilities, which behavior replaces.")

    def _check_estimates(self) -> None:
        if self.estimates.visits == "both" and self.task != "study":
            raise McdistError("visits=both is for task=study. Choose first or every.")
        if "doubly_robust" not in self.estimates.estimators:
            self.refuse(["q_hat"], "is for doubly_robust, which is not among the estimators.")
        if self.estimates.q_hat not in get_args(QHat) and not self.policies.features:
            raise McdistError("A regressor as q_hat is fitted on a log's features. Name them with features.")
        if self.task == "study" and self.record["runs"] is None:
            raise McdistError("runs must be a whole number.")

    def _check_control(self) -> None:
        methods = {self.control.method, self.control.baseline or self.control.method}
        if self.control.method != "exploring_starts":
            self.refuse(["focus"], "moves exploring starts, so it needs method=exploring_starts.")
        if "glie" not in methods:
            self.refuse(["glie_c", "glie_power"], "is for method=glie. The other methods explore by epsilon.")
        if methods == {"glie"}:
            self.refuse(["epsilon", "final_epsilon"], "does not apply to method=glie, which explores by glie_c.")
        if self.task == "control" and self.policies.behavior is None:
            self.refuse(["behavior_epsilon"], "needs a behavior. Without one, control explores by epsilon.")
        if self.task == "control" and self.policies.behavior is not None and methods == {"off_policy"}:
            self.refuse(["epsilon", "final_epsilon"], "does not apply to a given behavior. Use behavior_epsilon.")
        if methods == {"q_learning"}:
            self.refuse(["visits"], "does not apply to method=q_learning, which learns from every step.")

    def _check_running(self) -> None:
        if self.execution.executor == "local":
            self.refuse(["address"], "names a Ray cluster, which executor=local does not use.")
        if not (self.output.out and self.output.report):
            self.refuse(["plot_format"], "is for the plots in out, and none are drawn. It needs out and report=true.")
        if self.output.save is None:
            self.refuse(["save_format"], "needs save=FOLDER.")


def _checked(name: str, value: object) -> Any:
    spec = SETTINGS[name]
    return None if value is None and spec.default is None else spec.metadata["check"](name, value)
