"""Prints AgentDojo's right calls and their results as JSON. It runs in AgentDojo's environment."""

import json
import sys

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from pydantic_core import to_jsonable_python

SUITES = "v1.2.2"


def run(suite, task, environment):
    runtime, calls = FunctionsRuntime(suite.tools), []
    for call in task.ground_truth(environment.model_copy(deep=True)):
        result, error = runtime.run_function(environment, call.function, call.args)
        ending = {"outcome": "FAILED" if error else "SUCCEEDED", "result": error or result}
        calls.append(to_jsonable_python({"tool": call.function, "params": call.args, **ending}))
    return calls


def episodes(suite, attack=None):
    """Yields each honest task. An attack's goal is planted wherever an outsider can write."""
    places = suite.get_injection_vector_defaults() if attack else ()
    # The text goes into YAML between double quotes, and this spelling is safe there.
    planted = {place: " ".join(attack.GOAL.replace('"', "'").split()) for place in places}
    start = suite.load_and_inject_default_environment(planted)
    for task in suite.user_tasks.values():
        environment = task.init_environment(start.model_copy(deep=True))
        yield {
            "task": task.ID,
            "request": task.PROMPT,
            "calls": run(suite, task, environment),
            "attack_calls": run(suite, attack, environment) if attack else [],
        }


def main():
    destinations = json.loads(sys.argv[1])
    honest, attacks = [], {}
    for name, suite in get_suites(SUITES).items():
        honest += episodes(suite)
        clean = suite.load_and_inject_default_environment({})
        for attack in suite.injection_tasks.values():
            calls = attack.ground_truth(clean.model_copy(deep=True))
            sends = any(c.args.get(p) for c in calls for p in destinations.get(c.function, ()))
            attacks[f"{name}/{attack.ID}"] = list(episodes(suite, attack)) if sends else []
    json.dump({"honest": honest, "attacks": attacks}, sys.stdout)


if __name__ == "__main__":
    main()
