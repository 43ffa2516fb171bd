"""`hold`, `release`, `jobs` and `recover`."""

from pathlib import Path

from hitl import jobs
from hitl.audit import SYSTEM, Actor
from hitl.embedded.servers import run_redis
from hitl.engine import restores
from hitl.engine.admission import external
from hitl.engine.execution.start import start_next_call
from hitl.runtime.broker import Broker
from hitl.schemas.enums import Via
from hitl.schemas.requests import ActionRequest
from tests.cli.support import approve_without_running, give_up_on


def test_a_held_tool_waits_while_others_run_and_starts_on_release(cli, shop, dev):
    approval_id = shop.pending()
    assert "hitl release --tool refund" in cli("hold", "--tool", "refund", "--reason", "Outage")
    shown = cli("approvals", "approve", approval_id, "--wait", 0)
    assert "cannot start yet" in shown
    assert "Outage" in shown
    assert "Held by" in cli("workflows", "list")
    assert shop.ask("lookup", order_id="A").status == "COMPLETED"
    assert shop.effects == []

    cli("release", "--tool", "refund")
    shop.work()
    assert shop.effects == [("A-100", 8000)]
    assert cli("hold", "--list") == "Nothing is held.\n"


def test_a_release_lifts_exactly_its_scope_and_says_what_is_still_held(cli, shop):
    cli("hold")
    cli("hold", "--tool", "refund", "--tenant", "default")
    shop.ask(order_id="A", cents=1)
    assert "no hold with that scope" in cli.refusal("release", "--tool", "refund")
    assert "Still holding calls of refund for tenant default." in cli("release")
    shop.work()
    assert shop.effects == []
    (held,) = cli.json("hold", "--list")
    assert (held["tool"], held["tenant"]) == ("refund", "default")


def test_a_release_rings_for_the_held_calls(cli, shop):
    cli("hold")
    shop.ask(order_id="A", cents=1)
    with run_redis() as server:
        cli("release", REDIS_URL=server.url)
        assert Broker(server.url).depths()[jobs.Lane(jobs.Kind.RUN_CALL)] == 1


def test_a_release_stands_while_redis_is_frozen(cli, shop, frozen):
    cli("hold")
    shop.ask(order_id="A", cents=1)
    cli("release", REDIS_URL=f"redis://{frozen}/0")
    shop.work()
    assert shop.effects == [("A", 1)]


def test_a_hold_names_the_calls_that_it_came_too_late_for(cli, shop):
    run = start_next_call(shop.engine, approve_without_running(shop).job_id)
    assert "Already started" not in cli("hold", "--tool", "wire")
    assert f"Already started, and not stopped: {run.context.call_id}" in cli("hold")


def test_a_misspelt_hold_is_refused(cli, shop):
    shop.token("agent", tenant="acme")
    shop.ask("Refund", order_id="A", cents=1)  # The model's own slip makes no tool known.
    shop.change_policy("[groups", '[tools]\n"Ref*" = "medium"\n"*" = "low"\n[groups')
    for slip in ("refnud", "Refund"):
        assert "did you mean 'refund'?" in cli.refusal("hold", "--tool", slip)
    assert "--force" in cli.refusal("hold", "--tool", "payroll")
    assert "did you mean 'acme'?" in cli.refusal("hold", "--tool", "refund", "--tenant", "acne")
    assert cli.json("hold", "--list") == []


def test_an_outside_tool_can_be_held_once_it_is_called_or_in_the_policy(cli, shop):
    ask = ActionRequest.parse({"workflow_id": "outside", "tool": "deploy", "params": {}})
    external.request_action(shop.engine, "default", Actor("tok_outside", Via.API), ask, str)
    shop.change_policy("[groups", '[tools]\npage = "low"\n"crm_*" = "low"\n[groups')
    assert "did you mean 'deploy'?" in cli.refusal("hold", "--tool", "Deploy", HITL_APP="gone:app")
    for tool in ("deploy", "page", "crm_merge"):
        cli("hold", "--tool", tool)
    cli("hold", "--tool", "payroll", "--force")
    assert len(cli.json("hold", "--list")) == 4


def test_a_hold_works_with_a_broken_app_and_policy(cli, shop):
    Path("policy.toml").write_text("not toml")
    cli("hold", "--tool", "refund", HITL_APP="missing:app")
    shop.ask(order_id="A", cents=1)
    assert shop.effects == []


def test_a_slip_of_the_hand_holds_nothing(cli, shop):
    for slip in [["--json"], ["--tool", ""], ["--tool", "ref*"], ["list"], ["--list", "--tool=a"]]:
        cli.refusal("hold", *slip)
    assert cli.json("hold", "--list") == []


def test_failed_jobs_are_listed_and_a_retry_finishes_their_work(cli, shop):
    job = approve_without_running(shop)
    give_up_on(shop, job, "Out of memory")
    (listed,) = cli.json("jobs", "list")
    assert (listed["kind"], listed["error"]) == ("run_call", "Out of memory")
    assert f"hitl jobs retry {job.job_id}" in cli("jobs", "list")

    assert "Name the jobs" in cli.refusal("jobs", "retry")
    assert "no failed job 999999" in cli.refusal("jobs", "retry", 999999, job.job_id)
    shop.work()
    assert shop.effects == [("A-100", 8000)]
    assert cli("jobs", "retry", "--all") == "No job has failed.\n"


def test_every_failed_job_can_be_retried_at_once(cli, shop):
    for _ in range(2):
        give_up_on(shop, approve_without_running(shop), "Out of memory")
    assert cli("jobs", "retry", "--all").count("Retrying") == 2
    shop.work()
    assert len(shop.effects) == 2


def test_recover_sends_an_approved_call_to_a_person_instead_of_running_it(cli, shop):
    approve_without_running(shop)
    shown = cli("recover")
    assert "1 call might have run" in shown
    shop.work()
    assert shop.effects == []
    (recovered,) = cli.json("recover")
    (call_id,) = recovered["doubted_calls"]
    assert call_id in shown
    assert shop.call(call_id).status == "UNKNOWN"


def test_recover_nothing_lost_only_lifts_the_hold_that_a_restore_placed(cli, shop):
    assert "nothing to lift" in cli("recover", "--nothing-lost")
    approve_without_running(shop)
    restores.declare(shop.engine.database, SYSTEM)
    shop.work()
    assert shop.effects == []
    assert "hitl recover" in cli("hold", "--list")

    assert "Lifted the hold" in cli("recover", "--nothing-lost")
    shop.work()

    assert len(shop.effects) == 1
