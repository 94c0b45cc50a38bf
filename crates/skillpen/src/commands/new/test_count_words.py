from count_words import commonest


def test_words_are_counted_whatever_their_case() -> None:
    assert commonest("One two, one.") == [("one", 2), ("two", 1)]
