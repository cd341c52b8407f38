"""Progress in a real Jupyter kernel, which has no widgets."""

from helpers import child_environment
from jupyter_client.manager import KernelManager

CELL = """
import sys, threading
sys.modules["ipywidgets"] = None
from helpers import MLP, MLPRegressor, mixed_table
from IPython.display import DisplayHandle
updates, update = threading.Condition(), DisplayHandle.update

def announced(*arguments, **options):
    update(*arguments, **options)
    with updates:
        updates.notify_all()

def await_two_updates(_):  # the first may have been drawn before this epoch ended
    with updates:
        assert updates.wait(60) and updates.wait(60)

DisplayHandle.update = announced
slow = {"max_epochs": 4, "n_bags": 1, "verbose": 1, "callbacks": [await_two_updates]}
MLPRegressor(**MLP | slow).fit(*mixed_table());
"""


def test_progress_is_live_in_one_output_and_then_goes_away(tmp_path):
    own_files = {"connection_file": str(tmp_path / "kernel.json"), "ip": str(tmp_path / "kernel")}
    kernel, messages = KernelManager(transport="ipc", **own_files), []
    kernel.start_kernel(env=child_environment() | {"IPYTHONDIR": str(tmp_path)})
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        reply = client.execute_interactive(CELL, timeout=240, output_hook=messages.append)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok", reply["content"]
    shown = [each["content"] for each in messages if each["msg_type"].endswith("display_data")]
    bar = [each for each in shown if each["transient"] == shown[-1]["transient"]]
    texts = [each["data"]["text/plain"] for each in bar]
    assert len({text.partition("epoch ")[2][:1] for text in texts if "epoch" in text}) >= 3
    assert texts[-1] == ""
    assert "ipywidgets" not in str(
        [each["content"] for each in messages if each["msg_type"] == "stream"]
    )
