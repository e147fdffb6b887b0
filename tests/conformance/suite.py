"""Runs the suite's program on the machine outside the cluster, and reads its results."""

import re
import subprocess

import yaml

from controlplane import __version__
from tests.conformance.load_balancer import UNUSABLE_ADDRESS, USABLE_ADDRESS
from tests.conformance.programs import SUITE

PROFILES = ["GATEWAY-HTTP", "GATEWAY-GRPC", "GATEWAY-TLS", "GATEWAY-TCP", "GATEWAY-UDP", "MESH-HTTP", "MESH-GRPC"]
# The only one that is not the default. MeshClusterIPMatching needs it, and the report names it as its mode.
SETTING = "serviceMatching=CLUSTER_IP"
FLAGS = [
    "--gateway-class=meshctl",
    f"--usable-address={USABLE_ADDRESS}",
    f"--unusable-address={UNUSABLE_ADDRESS}",
    # A test waits for every Gateway in its namespace, so those that run together hold each other up.
    "--disable-parallel-tests",
    # They go with the cluster.
    "--cleanup-base-resources=false",
    # Unlike plain -test.v, this prints each result when its test ends.
    "--test.v=test2json",
]
RESULT = re.compile(r"--- ((?:PASS|FAIL|SKIP): )TestConformance/([^/ ]+ \(.*\))")


def report_flags(report):
    implementation = {"organization": "meshctl", "project": "meshctl", "version": __version__}
    # The suite insists on these two.
    implementation |= {"url": "unpublished", "contact": "unpublished"}
    flags = [f"--{name}={value}" for name, value in implementation.items()]
    return [*flags, f"--mode={SETTING}", f"--conformance-profiles={','.join(PROFILES)}", f"--report-output={report}"]


def run_suite(node, log, tests, flags):
    """`tests` are regular expressions for whole names; none means every test. Return whether they ran and passed."""
    selection = [f"--test.run=TestConformance/^({'|'.join(tests)})$"] if tests else []
    passed = 0
    process = node.outside.start(SUITE, *FLAGS, *selection, *flags, stderr=subprocess.STDOUT, errors="replace")
    with process, log.open("w", buffering=1) as output:
        try:
            for line in process.stdout:
                output.write(line.lstrip("\x16"))
                if result := RESULT.search(line):
                    print(*result.groups(), sep="")
                    passed += result[1].startswith("PASS")
            process.wait()
        finally:
            process.kill()
    print(f"{passed} passed{', and the suite failed' if process.returncode else ''}. Its log is {log}")
    return passed > 0 and process.returncode == 0


def print_report(report):
    print(f"\n{'PROFILE':14}{'CORE TESTS':12}{'EXTENDED TESTS':16}{'EXTENDED FEATURES':19}LEFT OUT")
    for profile in sorted(yaml.safe_load(report.read_text())["profiles"], key=lambda p: PROFILES.index(p["name"])):
        extended = profile.get("extended", {})
        claimed, left_out = extended.get("supportedFeatures", []), extended.get("unsupportedFeatures", [])
        features = f"{len(claimed)} of {len(claimed) + len(left_out)}" if extended else "-"
        row = f"{profile['name']:14}{_passed(profile['core']):12}{_passed(extended):16}{features:19}"
        print((row + ", ".join(left_out)).rstrip())
    print(f"\nThe report is {report}")


def _passed(results):
    counts = results.get("statistics", {})
    return f"{counts.get('Passed', 0)} of {sum(counts.values())}" if counts else "-"
