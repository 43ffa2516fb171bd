"""People, workers, Redis and time, taking turns in any order."""

import sys
from collections import Counter
from contextlib import ExitStack, closing, suppress

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from hitl.audit import Actor
from hitl.engine.budgets import revoke
from hitl.errors import Conflict, Forbidden, InvalidInput
from hitl.jobs import Kind
from hitl.schemas.enums import Via
from hitl.store.tables import AuditEventRow
from tests.support.apps.bank import HUGE, LARGE, SMALL, TIMEOUT, Hook, Mood
from tests.support.people import ANA, BEN, FAY, GUS, MIA
from tests.support.stepped import DAY, HOUR, LEASE, MINUTE, QUIET, SWEEP, SteppedSystem
from tests.support.stepped_tasks import Fault, Point
from tests.system.model.budgets import policy
from tests.system.model.invariants import World, check_end, check_step, check_sweep
from tests.system.model.witness import Witness

REFUSALS = (Conflict, Forbidden, InvalidInput)
EVERYONE = (ANA, FAY, GUS, MIA, BEN)

picks = st.integers(0, 5)
people = st.sampled_from(EVERYONE)
amounts = st.sampled_from([LARGE, SMALL, HUGE])
moods = st.sampled_from([Mood.RAISES_AFTER, Mood.WORKS, Mood.RAISES_BEFORE, Mood.REFUSES])
calls = st.tuples(st.sampled_from(["pay", "wire", "transfer", "lookup"]), amounts)
scripts = st.lists(st.lists(calls, min_size=1, max_size=3), min_size=1, max_size=2)
spans = st.sampled_from([QUIET, SWEEP, TIMEOUT, LEASE, 16 * MINUTE, HOUR, 5 * HOUR, DAY])
terms = st.fixed_dictionaries(
    {
        "calls": st.sampled_from([4, 2, 1]),
        "total": st.sampled_from([2 * HUGE, 2 * LARGE - 1]),
        "within": st.sampled_from(["60m", "10m"]),
    },
    optional={"each": st.sampled_from([HUGE, LARGE])},
)


def one_of(items, pick):
    return items[pick % len(items)]


def deciders(approval):
    support = BEN if approval.requested_by == ANA else ANA
    groups = {"support": [support], "finance": [FAY, GUS], "managers": [MIA]}
    return [person for group in approval.deciders for person in groups[group]]


def when(condition, **strategies):
    return lambda method: precondition(condition)(rule(**strategies)(method))


class Machine(RuleBasedStateMachine):
    def __init__(self, databases, folder, seen: Counter):
        """`seen` counts the audit events of every run, to show what the runs have reached."""
        super().__init__()
        self.stack, self.seen = ExitStack(), seen
        url = self.stack.enter_context(databases.fresh())
        self.stepped = self.stack.enter_context(closing(SteppedSystem(url, folder)))
        self.stepped.change_policy(policy(changes=()))
        self.witness = Witness(self.stepped)
        self.stepped.on_start = self.witness.sees
        self.flows = {}
        self.world = World()

    @property
    def busy(self):
        return [task for task in self.stepped.tasks if task.at]

    @invariant()
    def the_invariants_hold(self):
        before, self.world = self.world, World.read(self.stepped)
        check_step(before, self.world, self.witness)

    # Agents and operators.

    @initialize(
        first=scripts,
        second=scripts,
        budget=st.sampled_from(["revoked", "granted", None, None]),
        given=st.tuples(terms, terms),
    )
    def open_for_business(self, first, second, budget, given):
        """Half of the runs begin with a budget, since chance alone seldom leads to a draw."""
        self.start(first, None)
        self.stepped.work(leave=Kind.RUN_CALL)
        self.the_invariants_hold()
        if budget and self.world.pending:
            self.grant_a_budget(0, given, [LARGE, LARGE], None)
            self.the_invariants_hold()
            if budget == "revoked" and self.world.budgets:
                self._end_budget(self.world.budgets[0], BEN, runs_first=True)
        else:
            self.start(second, BEN)
            self.stepped.work(leave=Kind.RUN_CALL)

    @when(
        lambda self: (
            sum(w.status not in {"COMPLETED", "CANCELLED"} for w in self.world.workflows) < 3
        ),
        script=scripts,
        requester=st.sampled_from([None, BEN]),
    )
    def start(self, script, requester):
        flow = self.stepped.start(*script, requested_by=requester)
        self.flows[flow.workflow_id] = flow
        self.witness.scripts[flow.workflow_id] = [call for turn in script for call in turn]
        self.witness.requesters[flow.workflow_id] = requester

    @rule(pick=picks, act=st.sampled_from(["send", "retry", "cancel"]))
    def steer(self, pick, act):
        flow = one_of(list(self.flows.values()), pick)
        with suppress(*REFUSALS):
            flow.send("And another thing") if act == "send" else getattr(flow, act)()
            if act == "cancel":
                self.witness.cancelled.add(flow.workflow_id)

    @rule(act=st.sampled_from(["policy", None, "pay", "policy", "wire", "recover"]))
    def operate(self, act):
        """Changes the policy, recovers, or holds or releases everything or one tool."""
        stepped, witness = self.stepped, self.witness
        if act == "policy":
            self._toggle("strict")
        elif act == "recover":
            witness.recovered(self.world.calls, self.world.budgets)
            stepped.recover()
        else:
            (stepped.release if act in witness.holds else stepped.hold)(tool=act)
            witness.holds ^= {act}

    # Reviewers.

    @when(
        lambda self: self.world.approvals,
        pick=picks,
        person=people,
        decision=st.sampled_from(["APPROVED", "REJECTED"]),
    )
    def decide_anything(self, pick, person, decision):
        """Whoever they are, and whatever has become of the approval."""
        self._decide(one_of(self.world.approvals[::-1], pick), person, decision)

    @when(lambda self: self.world.pending, pick=picks, cents=amounts)
    def edit(self, pick, cents):
        approval = one_of(self.world.pending, pick)
        self._decide(approval, one_of(deciders(approval), pick), "EDITED", cents + 1)

    @when(lambda self: self.world.pending, pick=picks)
    def reject(self, pick):
        approval = one_of(self.world.pending, pick)
        self._decide(approval, one_of(deciders(approval), pick), "REJECTED")

    @when(lambda self: self.world.pending, pick=picks)
    def approve_a_whole_turn(self, pick):
        workflow_key = one_of(self.world.pending, pick).workflow_key
        for approval in self.world.pending:
            if approval.workflow_key == workflow_key:
                self._approve(approval)

    @when(
        lambda self: self.world.unknown,
        pick=picks,
        person=st.sampled_from([ANA, ANA, ANA, BEN, FAY, MIA]),
        rerun=st.booleans(),
        behind=st.sampled_from([0, 0, 0, 1]),
    )
    def resolve(self, pick, person, rerun, behind):
        self._resolve(one_of(self.world.unknown, pick), person, rerun, behind)

    # Budgets.

    @when(
        lambda self: self.world.pending,
        pick=picks,
        given=st.tuples(terms, terms),
        more=st.lists(st.sampled_from([LARGE, LARGE, HUGE]), min_size=2, max_size=3),
        requester=st.sampled_from([None, None, None, ANA]),
    )
    def grant_a_budget(self, pick, given, more, requester):
        """Each voter grants terms of their own, and then the agent makes more such calls."""
        approval = one_of(self.world.pending, pick)
        for person in deciders(approval):
            name = {ANA: "large", BEN: "large", FAY: "huge", GUS: "huge"}.get(person)
            budget = name and given[person == GUS] | {"rule": name}
            self._decide(approval, person, "APPROVED", budget=budget)
        self.the_invariants_hold()
        self.start([[(approval.tool, cents) for cents in more]], requester)
        self.stepped.work(leave=Kind.RUN_CALL)

    @when(
        lambda self: self.world.budgets,
        pick=picks,
        how=st.sampled_from([BEN, "member", "rule", FAY, MIA]),
        runs_first=st.booleans(),
    )
    def end_a_budget(self, pick, how, runs_first):
        """While a call waits to start, someone revokes, a granter leaves, or the rule changes."""
        budget = one_of(self.world.budgets[::-1], pick)
        self.start([[(budget.tool, int(budget.each))]], None)
        self.stepped.work(leave=Kind.RUN_CALL)
        self.the_invariants_hold()
        self._end_budget(budget, how, runs_first)

    def _end_budget(self, budget, how, runs_first):
        if how in ("member", "rule"):
            self._toggle(how)
        else:
            with suppress(Forbidden):
                revoke(self.stepped.engine, "default", budget.budget_id, Actor(how, Via.API))
                assert how != MIA, "An outsider revoked a budget."
                self.witness.budgets.revoked.add(budget.budget_id)
        if runs_first:  # The calls reach a worker before the job that would stop them.
            self.stepped.work(leave=Kind.BUDGET_CHECK)

    # Workers.

    @when(lambda self: self.stepped.queue, moods=st.lists(moods, max_size=3))
    def work(self, moods):
        self.stepped.bank.moods += moods
        self.stepped.work()

    @rule(
        stage=st.sampled_from(["after effect", "after STARTED", "before STARTED"]),
        mood=moods,
        hook=st.sampled_from(Hook),
        dies=st.booleans(),
        then=st.sampled_from([QUIET, 0]),
    )
    def interrupt_a_call(self, stage, mood, hook, dies, then):
        """A worker that does not die is frozen, and may report at any later time."""
        stepped = self.stepped
        stepped.work(leave=Kind.RUN_CALL)
        if not stepped.queue and (pending := World.read(stepped).pending):
            for approval in pending:
                self._approve(approval)
            stepped.work(leave=Kind.RUN_CALL)
        if not stepped.queue:
            return
        stepped.bank.hook = hook
        task = stepped.begin(stepped.queue.pop(0))
        if stage != "before STARTED":
            task.step()
        if stage == "after effect" and task.at is Point.TOOL:
            stepped.bank.moods.appendleft(mood)
            task.step()
        if dies and task.at:
            task.step(Fault.DIE_BEFORE_COMMIT if stage == "before STARTED" else Fault.DIE)
        self.wait(then, sweeps=True)

    @when(lambda self: self.world.jobs_of(Kind.ASK_MODEL))
    def wake_a_worker_whose_job_was_taken_over(self):
        stepped = self.stepped
        message = min((job.job_id, job.kind) for job in self.world.jobs_of(Kind.ASK_MODEL))
        frozen = stepped.begin(message).step()
        stepped.pass_time(LEASE)
        stepped.begin(message).step()
        taken_over = World.read(stepped)
        frozen.finish()
        assert World.read(stepped) == taken_over, "A worker wrote after losing its lease."

    @when(lambda self: self.stepped.queue, pick=picks, steps=st.integers(0, 3), twice=st.booleans())
    def take_a_job(self, pick, steps, twice):
        """Out of order, and perhaps leaving a copy of its message to arrive later."""
        message = one_of(self.stepped.queue, pick)
        if not twice:
            self.stepped.queue.remove(message)
        task = self.stepped.begin(message)
        while task.at and task.steps < steps:
            task.step()

    @when(lambda self: self.busy, pick=picks, fault=st.sampled_from([None, *Fault]))
    def step_a_worker(self, pick, fault):
        one_of(self.busy, pick).step(fault)

    @when(lambda self: self.busy, pick=picks)
    def wake_a_worker(self, pick):
        one_of(self.busy, pick).finish()

    # Redis and time.

    @when(lambda self: self.world.jobs, flush=st.booleans())
    def upset_redis(self, flush):
        """Loses every message, or else repeats one for each job, whether or not it is due."""
        repeats = [(job.job_id, job.kind) for job in self.world.jobs]
        self.stepped.queue[:] = [] if flush else self.stepped.queue + repeats

    @rule(seconds=spans, sweeps=st.sampled_from([True, True, False]))
    def wait(self, seconds, sweeps):
        self.stepped.pass_time(seconds)
        if sweeps:
            self.stepped.sweep()
            check_sweep(World.read(self.stepped), self.stepped.now)

    # The end: with the faults over and people answering, everything must finish.

    def teardown(self):
        with self.stack:
            if self.flows and not sys.exception():
                self._calm_down()
                check_end(self.world, self.flows.values())
                self.seen.update(row.event for row in self.stepped.rows(AuditEventRow))

    def _calm_down(self):
        self.stepped.bank.moods.clear()
        for tool in sorted(self.witness.holds, key=str):
            self.operate(tool)
        if "member" in self.witness.changes:
            self._toggle("member")
        for task in self.busy:
            task.finish()
            self.the_invariants_hold()
        for _ in range(40):
            self.stepped.work()
            self.the_invariants_hold()
            if not self.world.jobs and not self.world.unknown and not self._started():
                return
            self._answer_everything()
            self.stepped.work()
            self.the_invariants_hold()
            self.wait(16 * MINUTE, sweeps=True)

    def _started(self):
        return any(call.status == "STARTED" for call in self.world.calls)

    def _answer_everything(self):
        for workflow in self.world.workflows:
            if workflow.status == "FAILED":
                self.flows[workflow.workflow_id].retry()
        for approval in self.world.pending:
            self._approve(approval)
        for call in self.world.unknown:
            for person in (BEN if call.requested_by == ANA else ANA, MIA):
                self._resolve(call, person, rerun=False, behind=0)

    def _approve(self, approval):
        for person in deciders(approval):
            self._decide(approval, person, "APPROVED")

    def _toggle(self, change):
        self.witness.changes ^= {change}
        self.stepped.change_policy(policy(self.witness.changes))

    def _decide(self, approval, person, decision, cents=None, budget=None):
        edit = {"params": {"cents": cents}} if decision == "EDITED" else {}
        with suppress(*REFUSALS):
            flow = self.flows[approval.workflow_id]
            flow.decide(decision, person, approval_id=approval.review_id, budget=budget, **edit)
            self.witness.decided(approval, person, decision, cents)
            if budget:
                self.witness.budgets.granted(approval, person, budget)

    def _resolve(self, call, person, rerun, behind):
        """A reviewer who does not ask for a rerun says what the ledger shows at this moment."""
        found = "SUCCEEDED" if self.stepped.bank.happened(call.idempotency_key) else "FAILED"
        outcome = "RETRY" if rerun else found
        with suppress(*REFUSALS):
            flow = self.flows[call.workflow_id]
            flow.resolve(outcome, person, call=call, attempt=call.attempt - behind)
            assert not behind, "An answer about an earlier attempt was taken."
            self.witness.answered(call, person, outcome)
