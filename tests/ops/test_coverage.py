"""Every op in the source is run by the harness of ops_test.cpp."""

import json
import re

from support import BIN, run


def test_the_harness_reaches_every_op(tmp_path):
    report = tmp_path / "report.json"
    run("unit_tests", "--gtest_filter=Ops.*", f"--gtest_output=json:{report}")
    results = json.loads(report.read_text())["testsuites"][0]["testsuite"]
    reached = {key.removeprefix("op_") for result in results for key in result if key.startswith("op_")}
    source = "".join(path.read_text() for path in (BIN.parents[2] / "src/ops").glob("*.h"))
    structs = re.findall(r"^struct (\w+)(.*?)^};", source, re.MULTILINE | re.DOTALL)
    assert reached == {name for name, body in structs if "OpTraits traits() const" in body}
