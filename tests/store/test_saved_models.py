"""Which parameters a saved model has, after a copy of its folder or a longer log."""

import json
import shutil

from commands import SMALL_DEMO
from evaluation.logs import events, prepare_shop


def params(toccf, folder):
    return json.loads((toccf.workdir / folder / "manifest.json").read_text())["params"]


def test_a_copied_folder_is_the_model_of_its_own_name_only(toccf):
    toccf(SMALL_DEMO)
    toccf("tune -m trending --values half_life=3")
    shutil.copytree(*(toccf.workdir / "demo/models" / name for name in ("trending", "zz-backup")))
    toccf("tune -m trending --values half_life=9")
    toccf("train --final --set T=1")
    assert params(toccf, "demo/final/trending") == {"half_life": 9}
    assert params(toccf, "demo/final/zz-backup") == {"half_life": 3}
    assert "zz-backup" in {row["model"] for row in toccf.rows("evaluate --format csv")}


def test_a_final_fit_keeps_the_tuned_parameters_when_the_log_grows(toccf):
    prepare_shop(toccf, "", events()[:876])
    toccf("tune -m trending --values half_life=2,3")
    tuned = params(toccf, "shop/models/trending")
    for count in (890, 900):
        prepare_shop(toccf, "", events()[:count])
        assert "`toccf tune` on an earlier version" in toccf("train -m trending --final").stderr
        assert params(toccf, "shop/final/trending") == tuned
        toccf("status --prune")  # which leaves only the final model to tell
