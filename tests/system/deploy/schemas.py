"""Reads a JSON list of Kubernetes objects, and prints a list of what is wrong with them.

It runs in an environment of its own, since cloudcoil would load a plugin into every pytest.
"""

import json
import sys

import kubernetes_validate
from cloudcoil.models.keda.v1alpha1 import ScaledObject
from pydantic import ValidationError

OLDEST, NEWEST = "1.30", "1.37"


def problems(each):
    try:
        if each["kind"] == "ScaledObject":
            ScaledObject.model_validate(each, strict=True, extra="forbid", by_name=False)
        else:
            for version in (OLDEST, NEWEST):
                kubernetes_validate.validate(each, version, strict=True)
    except ValidationError as error:
        yield from (f"{found['loc']}: {found['msg']}" for found in error.errors())
    except kubernetes_validate.ValidationError as error:
        yield f"{tuple(error.path)}: {error.message}"


if __name__ == "__main__":
    print(json.dumps([problem for each in json.load(sys.stdin) for problem in problems(each)]))
