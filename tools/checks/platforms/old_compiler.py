"""Judges `pyncnn-vk doctor --json`, on standard input, as run with the system's compiler that is named."""

import json
import sys

report = json.load(sys.stdin)
outcomes = report["fast_paths"] | report["kernels"]
given_up = {name: outcome["problem"] for name, outcome in outcomes.items() if outcome["status"] == "failed"}
print(f"{report['compiler']['version']} gives up {', '.join(given_up) or 'nothing'}")
assert report["compiler"]["path"].endswith(sys.argv[1]), report["compiler"]
assert {outcome["status"] for outcome in report["kernels"].values()} == {"passed"}, report["problems"]
assert all("extension not supported" in problem for problem in given_up.values()), report["problems"]
assert report["fast_paths"]["fp16-storage"]["status"] == "passed", report["problems"]
