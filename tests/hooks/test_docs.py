import os
import subprocess
import sys
from pathlib import Path

from tests.doc_files import ROOT, code

# CUGA's example runs on the stand-ins.
PRELUDE = """
import sys, types
from tests.hooks import cuga_stand_in
sys.modules["cuga"] = cuga_stand_in
sys.modules["cuga.backend.cuga_graph.nodes.cuga_lite"] = types.SimpleNamespace(shortlister=cuga_stand_in)
"""


def test_the_pages_commands_and_code_run(upstream, tmp_path):
    places = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "TABAGENT_CACHE": str(tmp_path / "cache"),
    }
    for command in (
        ["sh", "-ec", code("hooks.md", "sh")],
        [sys.executable, "-c", PRELUDE + code("hooks.md", "python")],
    ):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | places, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    langchain, agents, fallback = upstream.requests
    assert all("track_parcel" in request.tools and len(request.tools) <= 10 for request in (langchain, agents))
    assert "Paket" in fallback.body["input"]
