def test_the_list_of_commands_cuts_no_summary_short(run_cli):
    lines = run_cli("--help").stdout.splitlines()
    assert [line for line in lines[1:] if line.endswith("...")] == []
