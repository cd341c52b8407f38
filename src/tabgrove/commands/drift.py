"""The `drift` command: whether a file's rows are like those that a model learned from."""

from pathlib import Path

from tabgrove.commands.applying import encoded, load_predictor
from tabgrove.commands.data import Data, blaming
from tabgrove.commands.outputs import check_outputs
from tabgrove.commands.replacing import REPORT
from tabgrove.estimator.internals import fitted_of
from tabgrove.judging.watching import check_drift
from tabgrove.report.results import DriftCheck
from tabgrove.runtime.messages import tell


def check_file(model_path: Path, data: Data, report: Path | None, *, overwrite: bool) -> DriftCheck:
    check_outputs({"--report": report}, [model_path, *data.paths])
    REPORT.check("--report", report, overwrite=overwrite)
    model = load_predictor(model_path)
    with blaming(data):
        parts = encoded(model, data.parts_for(fitted_of(model)), ())
        found = check_drift(model, (table for _, table in parts))
    if report is not None:
        from tabgrove.report.sections import write_drift

        write_drift(report, found)
        tell(f"Wrote the report to {report}.")
    return found
