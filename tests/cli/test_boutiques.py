"""The content of the Boutiques descriptor."""

from asd_bidsapp.cli.boutiques import build_descriptor
from asd_bidsapp.cli.run import build_parser


def test_descriptor_follows_bids_execution_specification():
    descriptor = build_descriptor(build_parser())
    inputs = {entry["id"]: entry for entry in descriptor["inputs"]}
    required_ids = {name for name, entry in inputs.items() if not entry["optional"]}
    assert required_ids == {"InputDataset", "OutputLocation", "AnalysisLevel"}
    assert inputs.keys() >= {"Help", "ToolVersion", "SubjectLabel", "SessionLabel"}
    assert {entry["code"] for entry in descriptor["error-codes"]} == {16, 18, 64, 65, 66, 73}
    assert "BIDSAppSpecVersion" in descriptor["custom"]
