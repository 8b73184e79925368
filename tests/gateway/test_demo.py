from pathlib import Path

import psutil
import pytest

from dyemark.keys import Secret
from dyemark.progress import silent
from dyemark_gateway import demo
from dyemark_gateway.actions.verifications import verify
from dyemark_gateway.cli.showing import summary
from tests.support import SECRET


@pytest.mark.slow
def test_a_small_demo_trains_a_student_that_leans_to_the_key_and_cleans_up(monkeypatch, tmp_path):
    """`make demo` is the real thing; this one is a sixth of its size."""
    monkeypatch.setattr(demo, "HARVEST", demo.HARVEST.model_copy(update={"tokens": 1500, "reply_tokens": 64}))
    monkeypatch.setattr(demo, "PROBE", demo.PROBE.model_copy(update={"tokens": 700, "reply_tokens": 48}))
    monkeypatch.setattr(Secret, "generate", lambda: SECRET)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = set(psutil.Process().children(recursive=True))
    result = demo.run(tmp_path / "out", silent)
    assert result.student.z > 2
    assert result.control.verdict == "not_detected"
    assert "control: not_detected" in "\n".join(summary(result))
    verified = verify(Path(result.bundle), [Path(result.key)])
    assert (verified.verified, verified.log10_p) == (True, result.student.log10_p)
    assert set(psutil.Process().children(recursive=True)) == before
    assert not list(tmp_path.glob("dyemark-demo-*"))
