"""The search index's contract, which every store keeps."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.odd import ODD_NAMES, ODD_TEXT

from clearhead.journal.store import Entry
from clearhead.text.terms import terms


@pytest.fixture
def search_index(store):
    return store.search_index


def put(search_index, collection, **texts):
    for name, text in texts.items():
        search_index.put(collection, name, "1", [Entry(name, text, {})])


def found(search_index, query, collection="docs", limit=10):
    return [entry.document for entry in search_index.search(collection, query, limit)]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("call getUserName() first", "get_user_name"),
        ("see parseHTTPResponse", "http"),
        ("open src/billing/tax_rules.py", "tax_rules"),
        ("serial SN-4471", "sn4471"),
        ("serial SN-4471", "4471"),
        ("Zażółć gęślą jaźń w Łodzi", "lodzi"),
        ("cafe\u0301 in der Straße", "CAFÉ"),
        ("cafe\u0301 in der Straße", "strasse"),
        ("wyślij fakturę", "faktury"),
        ("статус заказа", "заказ"),
        ("two policies", "policy"),
        ("it was shipped", "shipping"),
        ("both addresses", "address"),
        ("my sister's dog", "sisters"),
        ("退款政策是三十天", "退款"),
        ("我的猫很可爱", "猫"),
        ("返品ポリシーについて", "ポリシー"),
        ("환불은 가능합니다", "환불"),
        ("धनवापसी की नीति", "नीति"),
    ],
)
def test_identifiers_accents_endings_and_unspaced_text_are_found(search_index, text, query):
    put(search_index, "docs", wanted=text, other="nothing of the kind")
    assert found(search_index, query) == ["wanted"]


@pytest.mark.parametrize(
    "query", ['"refund', "refund*", "NEAR(refund x)", "terms: refund", "^refund -", "refund\0\ud800"]
)
def test_a_query_is_text(search_index, query):
    put(search_index, "docs", wanted="refund", other="refundable")
    assert found(search_index, query) == ["wanted"]


@given(st.text())
def test_a_term_holds_no_syntax(text):
    assert all(term and all(each.isalnum() or not each.isascii() for each in term) for term in terms(text))


def test_rarer_terms_count_for_more_and_collections_stay_apart(search_index):
    put(search_index, "docs", **{f"d{n}": f"order {n}" for n in range(20)}, rare="a gasket", both="order a gasket")
    put(search_index, "other", secret="gasket")
    assert set(found(search_index, "order gasket", limit=2)) == {"both", "rare"}
    assert found(search_index, "gasket", "other") == ["secret"]
    assert found(search_index, "gasket", "none") == found(search_index, "the") == found(search_index, "") == []


def test_putting_a_document_again_replaces_it(search_index):
    put(search_index, "docs", a="walnut", b="almond")
    entries = [Entry("a", "pecan \ud800", {"tags": [1]}), Entry("a", "hazel", {})]
    search_index.put("docs", "a", "2", entries)
    assert search_index.versions("docs") == {"a": "2", "b": "1"}
    assert search_index.entries("docs") == [Entry("b", "almond", {}), *entries]
    assert found(search_index, "walnut") == []


def test_repeats_and_shortness_count_and_the_newest_wins_a_tie(search_index):
    put(search_index, "docs", **{f"d{n}": f"other {n}" for n in range(9)})
    put(
        search_index,
        "docs",
        twice="gasket gasket",
        old="gasket seal",
        new="gasket ring",
        long="gasket " + "filler " * 30,
    )
    assert found(search_index, "gasket") == ["twice", "new", "old", "long"]
    assert found(search_index, "gasket", limit=0) == []


@pytest.mark.parametrize("many", [2500, 5500])
def test_a_common_term_still_fills_the_results_and_breaks_ties(search_index, many):
    search_index.put("docs", "many", "1", [Entry("many", f"order w{n}", {}) for n in range(many)])
    put(search_index, "docs", both="gasket order", rare="gasket seal")
    assert found(search_index, "order gasket", limit=2) == ["both", "rare"]
    assert found(search_index, "order gasket", limit=4) == ["both", "rare", "many", "many"]
    assert len(found(search_index, "order", limit=2)) == 2


def test_removal_takes_only_what_is_named_and_an_emptied_collection(search_index):
    put(search_index, "docs", a="walnut", b="walnut")
    put(search_index, "Other", a="walnut")
    search_index.put("blank", "empty", "1", [])
    search_index.remove("docs", ["a", "unknown"])
    search_index.remove("unknown", ["a"])
    assert (found(search_index, "walnut"), found(search_index, "walnut", "Other")) == (["b"], ["a"])
    assert search_index.collections() == ["Other", "blank", "docs"]
    search_index.remove("docs", ["b"])
    assert (search_index.collections(), search_index.versions("docs"), search_index.entries("docs")) == (
        ["Other", "blank"],
        {},
        [],
    )
    assert (search_index.versions("blank"), found(search_index, "walnut", "blank")) == ({"empty": "1"}, [])


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_and_any_text_come_back_exactly(search_index, name):
    entry = Entry(name, f"walnut {ODD_TEXT}", {ODD_TEXT: [ODD_TEXT]})
    search_index.put(name, name, name, [entry])
    assert (search_index.collections(), search_index.versions(name)) == ([name], {name: name})
    assert search_index.entries(name) == search_index.search(name, "walnut", 1) == [entry]


def test_writers_that_race_leave_one_whole_version(search_index):
    def write(version):
        search_index.remove("docs", ["a"])
        search_index.put("docs", "a", version, [Entry("a", f"walnut {version}", {})] * 3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, map(str, range(24))))
    assert (
        search_index.search("docs", "walnut", 9) == [Entry("a", f"walnut {search_index.versions('docs')['a']}", {})] * 3
    )


@pytest.mark.parametrize("location", ["file"], indirect=True)
@pytest.mark.parametrize("others", [0, 300])
def test_removal_leaves_no_trace_in_the_file_its_index_or_its_log(search_index, others):
    def stored():
        return b"".join(file.read_bytes() for file in Path().glob("journal.db*"))

    put(search_index, "memory:qzcustomer", m1="the first code was xqzzyplugh")
    put(search_index, "docs", **{f"d{n}": f"filler w{n}" for n in range(others)})
    put(search_index, "memory:qzcustomer", m1="the code is jkvvfrobnitz")
    assert b"zzyplugh" in stored()
    search_index.remove("memory:qzcustomer", ["m1", "unknown"])
    assert not [word for word in (b"zzyplugh", b"frobnitz", b"qzcustomer") if word in stored()]
    assert search_index.collections() == ["docs"] * bool(others)
    assert len(found(search_index, "filler", limit=500)) == others
