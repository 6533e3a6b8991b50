import os
import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "hooks.md").read_text(encoding="utf-8")
# CUGA's example runs on the stand-ins.
PRELUDE = """
import sys, types
from tests.hooks import cuga_stand_in
sys.modules["cuga"] = cuga_stand_in
sys.modules["cuga.backend.cuga_graph.nodes.cuga_lite"] = types.SimpleNamespace(shortlister=cuga_stand_in)
"""


def blocks(language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))


def test_the_pages_commands_and_code_run(upstream, tmp_path):
    places = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "TABAGENT_CACHE": str(tmp_path / "cache"),
    }
    for command in (["sh", "-ec", blocks("sh")], [sys.executable, "-c", PRELUDE + blocks("python")]):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | places, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    langchain, agents, fallback = upstream.requests
    assert all("track_parcel" in request.tools and len(request.tools) <= 9 for request in (langchain, agents))
    assert "Paket" in fallback.body["input"]
