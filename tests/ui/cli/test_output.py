from clew.ui.cli.output import Table, echo, first_few


def test_figures_are_aligned_to_the_right_and_words_to_the_left(capsys):
    echo(Table(("name", "tokens", "share"), [("a", 12000, "5%"), ("longer", 7, "100%")]))
    assert capsys.readouterr().out.splitlines()[2:] == ["a        12,000      5%", "longer        7    100%"]


def test_recorded_text_is_taken_neither_for_markup_nor_for_terminal_codes(capsys):
    echo(text := "[red]\x1b[2J", Table((text,), [(text,)]))
    assert capsys.readouterr().out.count(r"[red]\x1b[2J") == 3


def test_a_long_list_ends_with_a_count_of_the_rest():
    assert first_few(["a", "b", "c"], 2, more=1000) == ["a", "b", "  and 1,001 more"]
    assert first_few(["a", "b"], 2) == ["a", "b"]
