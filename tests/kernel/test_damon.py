from types import SimpleNamespace

import pytest

from damond.kernel import damon
from damond_policy.errors import DamondError


@pytest.mark.parametrize(
    ("operations", "lack"), [("paddr\n", "watch processes"), ("fvaddr\n", "report its regions")]
)
def test_a_kernel_that_lacks_a_feature_is_told_so(tmp_path, monkeypatch, operations, lack):
    monkeypatch.setattr(damon, "store", lambda *_: None)
    (tmp_path / "contexts/0").mkdir(parents=True)
    (tmp_path / "contexts/0/avail_operations").write_text(operations)
    with pytest.raises(DamondError, match=f"can't {lack}.*CONFIG_DAMON_VADDR"):
        damon.Kdamond(SimpleNamespace(folder=tmp_path), 0.1, 1)
