import llvmlite.binding as llvm
import pytest

from vicinal._runtime.levels import has_arm_dot_products


@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [
        ("neoverse-n1", "+aes,+crc,+fp-armv8,+lse,+neon,-rand,+sha2,-sve", True),  # as LLVM lists them on Linux
        ("apple-m1", "", True),
        ("cortex-a72", "+fp-armv8,+neon", False),
        ("generic", "", False),
        ("neoverse-n1", "-dotprod", False),
    ],
)
def test_dot_products_are_found_from_the_processors_name(name, features, expected):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    assert has_arm_dot_products(name, features) == expected
