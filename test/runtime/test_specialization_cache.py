"""The bounded cache in which executables keep their specialized programs."""

from ngraph.runtime.specialization import SpecializationCache


def test_the_least_recently_used_value_is_evicted_and_returned():
    cache = SpecializationCache(2)
    assert cache.add("a", 1) is None
    assert cache.add("b", 2) is None
    assert cache.get("a") == 1
    assert cache.add("c", 3) == 2
    assert cache.values() == [1, 3]
    assert "b" not in cache and cache.get("b") is None


def test_replacing_or_removing_an_entry_evicts_no_other():
    cache = SpecializationCache(2)
    cache.add("a", 1)
    cache.add("b", 2)
    assert cache.add("a", 3) is None
    cache.remove("b")
    cache.remove("absent")
    assert cache.values() == [3]
    cache.clear()
    assert len(cache) == 0
