from ruamel.yaml import YAML

import stages
from tests.support import ROOT


def test_dvc_yaml_lists_the_stages_of_vidrec_run():
    assert tuple(YAML().load(ROOT / "dvc.yaml")["stages"]) == stages.STAGE_NAMES
