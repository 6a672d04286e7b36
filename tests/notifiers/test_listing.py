import pytest

from notifiers.listing import Listing
from notifiers.message import Cause

CAUSES = [Cause("a", "failed", 1, 2, "ana"), Cause("b", "frozen", 2), Cause("c", "failed", 3, message="boom")]


def test_it_reads_as_the_list_that_it_was_made_of():
    listing = Listing.of(Cause, CAUSES)
    assert (len(listing), list(listing), listing[-1], list(listing[1:])) == (3, CAUSES, CAUSES[-1], CAUSES[1:])
    assert list(listing.picked([2, 0])) == [CAUSES[2], CAUSES[0]]
    assert list(Listing.joined(Cause, [listing[2:], Listing.of(Cause), listing[:1]])) == [CAUSES[2], CAUSES[0]]


def test_only_a_field_with_a_default_may_be_left_out():
    assert list(Listing(Cause, node=["b"], reason=["frozen"], scheduled_at=[2])) == [CAUSES[1]]
    with pytest.raises(KeyError, match="reason"):
        Listing(Cause, node=["b"], scheduled_at=[2])


def test_a_column_tells_something_if_any_of_its_values_does():
    assert list(Listing.of(Cause, CAUSES[1:]).telling()) == ["node", "reason", "scheduled_at", "message"]
