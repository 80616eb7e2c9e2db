"""The shelf's contract, which every store keeps."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.odd import ODD_NAMES, ODD_TEXT

from clearhead.journal.shelf import Entry
from clearhead.text.terms import terms


@pytest.fixture
def shelf(store):
    return store.shelf


def put(shelf, collection, **texts):
    for name, text in texts.items():
        shelf.put(collection, name, "1", [Entry(name, text, {})])


def found(shelf, query, collection="docs", limit=10):
    return [entry.document for entry in shelf.search(collection, query, limit)]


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
def test_identifiers_accents_endings_and_unspaced_text_are_found(shelf, text, query):
    put(shelf, "docs", wanted=text, other="nothing of the kind")
    assert found(shelf, query) == ["wanted"]


@pytest.mark.parametrize(
    "query", ['"refund', "refund*", "NEAR(refund x)", "terms: refund", "^refund -", "refund\0\ud800"]
)
def test_a_query_is_text(shelf, query):
    put(shelf, "docs", wanted="refund", other="refundable")
    assert found(shelf, query) == ["wanted"]


@given(st.text())
def test_a_term_holds_no_syntax(text):
    assert all(term and all(each.isalnum() or not each.isascii() for each in term) for term in terms(text))


def test_rarer_terms_count_for_more_and_collections_stay_apart(shelf):
    put(shelf, "docs", **{f"d{n}": f"order {n}" for n in range(20)}, rare="a gasket", both="order a gasket")
    put(shelf, "other", secret="gasket")
    assert set(found(shelf, "order gasket", limit=2)) == {"both", "rare"}
    assert found(shelf, "gasket", "other") == ["secret"]
    assert found(shelf, "gasket", "none") == found(shelf, "the") == found(shelf, "") == []


def test_putting_a_document_again_replaces_it(shelf):
    put(shelf, "docs", a="walnut", b="almond")
    entries = [Entry("a", "pecan \ud800", {"tags": [1]}), Entry("a", "hazel", {})]
    shelf.put("docs", "a", "2", entries)
    assert shelf.versions("docs") == {"a": "2", "b": "1"}
    assert shelf.entries("docs") == [Entry("b", "almond", {}), *entries]
    assert found(shelf, "walnut") == []


def test_repeats_and_shortness_count_and_the_newest_wins_a_tie(shelf):
    put(shelf, "docs", **{f"d{n}": f"other {n}" for n in range(9)})
    put(shelf, "docs", twice="gasket gasket", old="gasket seal", new="gasket ring", long="gasket " + "filler " * 30)
    assert found(shelf, "gasket") == ["twice", "new", "old", "long"]
    assert found(shelf, "gasket", limit=0) == []


@pytest.mark.parametrize("many", [2500, 5500])
def test_a_common_term_still_fills_the_results_and_breaks_ties(shelf, many):
    shelf.put("docs", "many", "1", [Entry("many", f"order w{n}", {}) for n in range(many)])
    put(shelf, "docs", both="gasket order", rare="gasket seal")
    assert found(shelf, "order gasket", limit=2) == ["both", "rare"]
    assert found(shelf, "order gasket", limit=4) == ["both", "rare", "many", "many"]
    assert len(found(shelf, "order", limit=2)) == 2


def test_removal_takes_only_what_is_named_and_an_emptied_collection(shelf):
    put(shelf, "docs", a="walnut", b="walnut")
    put(shelf, "Other", a="walnut")
    shelf.put("blank", "empty", "1", [])
    shelf.remove("docs", ["a", "unknown"])
    shelf.remove("unknown", ["a"])
    assert (found(shelf, "walnut"), found(shelf, "walnut", "Other")) == (["b"], ["a"])
    assert shelf.collections() == ["Other", "blank", "docs"]
    shelf.remove("docs", ["b"])
    assert (shelf.collections(), shelf.versions("docs"), shelf.entries("docs")) == (["Other", "blank"], {}, [])
    assert (shelf.versions("blank"), found(shelf, "walnut", "blank")) == ({"empty": "1"}, [])


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_and_any_text_come_back_exactly(shelf, name):
    entry = Entry(name, f"walnut {ODD_TEXT}", {ODD_TEXT: [ODD_TEXT]})
    shelf.put(name, name, name, [entry])
    assert (shelf.collections(), shelf.versions(name)) == ([name], {name: name})
    assert shelf.entries(name) == shelf.search(name, "walnut", 1) == [entry]


def test_writers_that_race_leave_one_whole_version(shelf):
    def write(version):
        shelf.remove("docs", ["a"])
        shelf.put("docs", "a", version, [Entry("a", f"walnut {version}", {})] * 3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, map(str, range(24))))
    assert shelf.search("docs", "walnut", 9) == [Entry("a", f"walnut {shelf.versions('docs')['a']}", {})] * 3


@pytest.mark.parametrize("location", ["file"], indirect=True)
@pytest.mark.parametrize("others", [0, 300])
def test_removal_leaves_no_trace_in_the_file_its_index_or_its_log(shelf, others):
    def stored():
        return b"".join(file.read_bytes() for file in Path().glob("journal.db*"))

    put(shelf, "memory:qzcustomer", m1="the first code was xqzzyplugh")
    put(shelf, "docs", **{f"d{n}": f"filler w{n}" for n in range(others)})
    put(shelf, "memory:qzcustomer", m1="the code is jkvvfrobnitz")
    assert b"zzyplugh" in stored()
    shelf.remove("memory:qzcustomer", ["m1", "unknown"])
    assert not [word for word in (b"zzyplugh", b"frobnitz", b"qzcustomer") if word in stored()]
    assert shelf.collections() == ["docs"] * bool(others)
    assert len(found(shelf, "filler", limit=500)) == others
