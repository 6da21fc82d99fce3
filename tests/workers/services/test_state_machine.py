"""Random interleavings of two teams' requests with the queue's tasks, checked against a model."""

import itertools
import os
from contextlib import suppress
from dataclasses import dataclass, field

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from frontend.cli.local_client import LocalClient
from graphgen.graphs import build_scene_graph
from scenemill.errors import Conflict, InputError, NotFound
from tests.fakes import make_flat_frame
from tests.queue_helpers import make_runner
from tests.toy_pipeline import TOY_SCORE, add_toy_inputs, install_toy_pipeline, make_toy_recipe, read_graph_ids
from workers.services.access import open_store
from workers.services.graph_files import store_graph
from workers.services.retention import apply_retention
from workers.store.jobs import get_task_result
from workers.store.schedules import find_schedule
from workers.store.tasks import Heartbeat, claim_task

TEAM_INDICES = st.sampled_from([0, 1])
JOB_AGES = st.integers(0, 3)
GAINS = st.sampled_from([2, -2])
TASK_COUNTS = st.sampled_from([100, 0, 3, 6])
SECTIONS = {"unscored": {}, "scored": {"score": TOY_SCORE}, "gated": {"score": TOY_SCORE, "gate": {"least_gain": 1}}}


@dataclass
class TeamModel:
    name: str
    client: LocalClient
    graph_ids: set[str]
    keeps_all_accepted: bool
    job_ids: list[str] = field(default_factory=list)
    batch_graphs: dict[str, set[str]] = field(default_factory=dict)
    unused_batch_ids: set[str] = field(default_factory=set)
    scheduled_batch_ids: list[str] = field(default_factory=list)
    deleted_batch_ids: set[str] = field(default_factory=set)
    verdicts: dict[str, bool] = field(default_factory=dict)

    def list_accepted(self, batch_ids):
        return [
            batch_id for batch_id in batch_ids if self.verdicts.get(batch_id) and batch_id not in self.deleted_batch_ids
        ]


class QueueMachine(RuleBasedStateMachine):
    team_numbers = itertools.count()

    def __init__(self, cli, monkeypatch, scorer, dataset_root, tmp_path_factory):
        super().__init__()
        self.cli, self.monkeypatch, self.scorer, self.tmp_path_factory = cli, monkeypatch, scorer, tmp_path_factory
        self.runner = make_runner()
        self.teams = [self.create_team(dataset_root, "car", True), self.create_team(dataset_root, "person", False)]
        self.teams_by_job_id = {}

    def create_team(self, dataset_root, class_name, on_accepted):
        name = f"team-{next(self.team_numbers)}"
        self.monkeypatch.setenv("SCENEMILL_TEAM", name)
        store = open_store()
        add_toy_inputs(store, dataset_root)
        frames = (make_flat_frame((class_name, 1, (0, 40, 8 + 4 * index, 70), 9.0)) for index in range(12))
        graph_ids = {store_graph(build_scene_graph(frame), "town", store) for frame in frames}
        store.engine.dispose()
        client = LocalClient(0)
        recipe = make_toy_recipe(score=TOY_SCORE | {"on_accepted": on_accepted}, gate={"least_gain": 1})
        client.put_schedule("nightly", {"cron": "0 2 * * *", "keep": 1, "recipe": recipe})
        return TeamModel(name, client, graph_ids, on_accepted)

    @initialize(gains=st.permutations([2, 2, -2]))
    def start_with_scheduled_batches(self, gains):
        for gain in gains:
            self.run_schedule(1, 100, gain)

    def teardown(self):
        """Hypothesis disables random rules in each example, so every example ends with retention and pulls."""
        self.apply_retention()
        self.check_teams()
        for team_index in range(2):
            self.pull_batches(team_index, ("--passed",) if team_index == 0 else ("--schedule", "nightly"))
        for job_id, team in self.teams_by_job_id.items():
            with suppress(Conflict, NotFound):
                team.client.cancel_job(job_id)
        for store in (self.runner.store, *(team.client._store for team in self.teams)):
            store.engine.dispose()

    def add_job(self, team, job):
        team.job_ids.append(job["id"])
        self.teams_by_job_id[job["id"]] = team

    @rule(task_count=TASK_COUNTS, gain=GAINS)
    def run_tasks(self, task_count, gain):
        self.scorer.gain = gain
        for _ in range(task_count):
            if not (claim := claim_task(self.runner.store, self.runner.queues)):
                break
            self.runner.run_task(claim)
            team = self.teams_by_job_id[claim.job.uid]
            if error := team.client.get_job(claim.job.uid)["error"]:
                assert "are unused" in error or "has been deleted" in error
            elif claim.task.action in ("seal", "judge"):
                self.update_model(team, claim)

    def update_model(self, team, claim):
        store, request = team.client._store, claim.job.request
        batch_id = get_task_result(store, claim.job.id, "seal")["id"]
        if claim.task.action == "seal":
            team.batch_graphs[batch_id] = read_graph_ids(store, batch_id)
            team.deleted_batch_ids.discard(batch_id)
            if request["sample"]["unused"]:
                team.unused_batch_ids.add(batch_id)
            if claim.job.schedule_id and batch_id not in team.scheduled_batch_ids:
                team.scheduled_batch_ids.append(batch_id)
        elif request.get("score"):
            is_gain = get_task_result(store, claim.job.id, "report")["gain"]["mean"] > 0
            team.verdicts[batch_id] = is_gain and ("gate" in request or team.verdicts.get(batch_id, True))

    @rule(
        team_index=TEAM_INDICES,
        seed=st.integers(0, 1),
        scoring=st.sampled_from(list(SECTIONS)),
        unused=st.booleans(),
        task_count=TASK_COUNTS,
        gain=GAINS,
    )
    def submit_job(self, team_index, seed, scoring, unused, task_count, gain):
        team = self.teams[team_index]
        try:
            self.add_job(team, team.client.submit(make_toy_recipe(2, unused, seed=seed, **SECTIONS[scoring])))
        except InputError as error:
            assert "are unused" in str(error)
        self.run_tasks(task_count, gain)

    @rule(team_index=TEAM_INDICES, task_count=TASK_COUNTS, gain=GAINS)
    def run_schedule(self, team_index, task_count, gain):
        team = self.teams[team_index]
        with suppress(Conflict):
            self.add_job(team, team.client.run_schedule("nightly"))
        self.run_tasks(task_count, gain)

    @precondition(lambda self: self.teams_by_job_id)
    @rule(action=st.sampled_from(["delete_job", "cancel_job", "retry_job"]), age=JOB_AGES)
    def change_job(self, action, age):
        job_id = list(self.teams_by_job_id)[-1 - age % len(self.teams_by_job_id)]
        team = self.teams_by_job_id[job_id]
        with pytest.raises(NotFound):
            getattr(self.teams[team is self.teams[0]].client, action)(job_id)
        with suppress(Conflict):
            getattr(team.client, action)(job_id)
            if action == "delete_job":
                team.job_ids.remove(job_id)
                del self.teams_by_job_id[job_id]

    @rule(team_index=TEAM_INDICES, task_count=st.integers(1, 8), gain=GAINS)
    def retry_job_after_a_competing_job(self, team_index, task_count, gain):
        """Random choices rarely produce this sequence, in which the competitor takes the cancelled job's graphs."""
        team = self.teams[team_index]
        earlier_ids = set(team.job_ids)
        self.submit_job(team_index, 0, "gated", True, task_count, gain)
        for job_id in set(team.job_ids) - earlier_ids:
            with suppress(Conflict):
                team.client.cancel_job(job_id)
                self.submit_job(team_index, 0, "unscored", True, 3, gain)
                team.client.retry_job(job_id)

    @rule(team_index=TEAM_INDICES, age=JOB_AGES)
    def delete_batch(self, team_index, age):
        team = self.teams[team_index]
        for batch in list(team.client.list_batches())[age : age + 1]:
            with pytest.raises(NotFound):
                self.teams[1 - team_index].client.delete_batch(batch["id"])
            with suppress(Conflict):
                team.client.delete_batch(batch["id"])
                team.deleted_batch_ids.add(batch["id"])

    @rule()
    def apply_retention(self):
        for team in self.teams:
            store = team.client._store
            apply_retention(store, find_schedule(store, "nightly"))
            if not team.keeps_all_accepted:  # Only the newest accepted batch is promised.
                team.deleted_batch_ids |= set(team.list_accepted(team.scheduled_batch_ids)[:-1]) - self.list_ids(team)

    @rule(
        team_index=TEAM_INDICES,
        options=st.sampled_from([("--schedule", "nightly"), ("--passed",), ("--schedule", "nightly", "--passed")]),
    )
    def pull_batches(self, team_index, options):
        team = self.teams[team_index]
        self.monkeypatch.setenv("SCENEMILL_TEAM", team.name)
        pulled = self.cli.run_json("batches", "pull", *options, "--into", self.tmp_path_factory.mktemp("root"))
        candidates = team.scheduled_batch_ids if "--schedule" in options else team.batch_graphs
        assert sorted(pulled["added"]) == sorted(team.list_accepted(candidates))

    def list_ids(self, team):
        return {batch["id"] for batch in team.client.list_batches()}

    @invariant()
    def check_teams(self):
        for team in self.teams:
            batches = {batch["id"]: batch for batch in team.client.list_batches()}
            assert sorted(job["id"] for job in team.client.list_jobs()) == sorted(team.job_ids)
            assert set(team.list_accepted(team.batch_graphs)) <= batches.keys() <= team.batch_graphs.keys()
            for batch_id, batch in batches.items():
                assert batch["accepted"] is team.verdicts.get(batch_id)
                assert batch["schedule"] == ("nightly" if batch_id in team.scheduled_batch_ids else None)
                assert read_graph_ids(team.client._store, batch_id) <= team.graph_ids
            for first_id, second_id in itertools.combinations(team.unused_batch_ids, 2):
                assert not team.batch_graphs[first_id] & team.batch_graphs[second_id]


def test_no_rejected_batch_is_pulled_no_accepted_one_is_lost_and_nothing_crosses_teams(
    database, cli, monkeypatch, camvid, tmp_path_factory
):
    scorer = install_toy_pipeline(monkeypatch)
    # The queue orders jobs by measured worker time, which would make the interleavings differ between runs.
    monkeypatch.setattr("workers.queue.lease.TaskLease.build_heartbeat", lambda lease: Heartbeat(elapsed_s=1))
    settings = hypothesis.settings(
        max_examples=int(os.environ.get("SCENEMILL_TEST_EXAMPLES", "3")),
        stateful_step_count=18,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(
        lambda: QueueMachine(cli, monkeypatch, scorer, camvid, tmp_path_factory), settings=settings
    )
