import ast
from collections import Counter
from pathlib import Path

import witty_insight


def test_a_class_name_has_one_meaning_in_the_package():
    modules = (ast.parse(path.read_bytes()) for path in Path(witty_insight.__file__).parent.rglob("*.py"))
    classes = (node for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    names = Counter(node.name.lstrip("_") for node in classes)
    assert [name for name, count in names.items() if count > 1] == []
