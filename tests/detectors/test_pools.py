from collections import Counter

import pytest

from dyemark.errors import InputError
from dyemark_detectors.prompts.pools import Pool
from tests.support import write_rows


def test_the_shipped_pool_is_large_varied_and_ranked():
    pool = Pool.read()
    domains = Counter(row.domain for row in pool.prompts)
    assert domains.total() >= 1000
    assert min(domains[name] for name in ("general", "code", "maths", "languages")) >= 150
    assert len({row.priority for row in pool.prompts}) > 500


def test_a_plan_follows_priority_then_the_seed_and_never_the_files_order(tmp_path):
    rows = [{"prompt": f"p{i}"} for i in range(20)] + [{"prompt": "best", "priority": 1, "domain": "law"}]
    pool, turned = (Pool.read(write_rows(tmp_path / "p", order)) for order in (rows, rows[::-1] + rows[:1]))
    assert pool.plan("a")[0] == "best"
    assert (pool.plan("a"), pool.digest) == (turned.plan("a"), turned.digest)
    assert pool.plan("a") != pool.plan("b")
    assert pool.plan("a", ["law"]) == ["best"]
    with pytest.raises(InputError, match="choose among general, law"):
        pool.plan("a", ["sport"])
