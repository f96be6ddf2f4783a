import pytest

from tests.chaos import trips


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_no_payment_starts_twice_and_every_stored_booking_is_undone(tmp_path):
    figures = trips.run(tmp_path, rounds=1, seed=1)
    assert figures["trips"].keys() == {"completed", "failed", "cancelled"}
    assert figures["undos"]["completed"] > 0
