from histories import block, call, exchange, ledger_of, user, work

TAX = "/app/src/tax.py"
SOURCE = ["import decimal_tools", "def vat_rate(country_code):", "    return RATE_TABLE[country_code]"]


def used(tool, result="", id=None, **arguments):
    id = id or f"{tool}{len(str(arguments))}"
    made = {"role": "assistant", "tool_calls": [call(id, tool, **arguments)]}
    return [made, {"role": "tool", "tool_call_id": id, "content": result}]


def read(path, lines, start=1):
    numbered = "\n".join(f"{number:6}→{line}" for number, line in enumerate(lines, start))
    return used("Read", numbered, file_path=path, offset=start)


def working_set(ledger):
    return ledger.partition("## Working set\n")[2].partition("\n\n")[0]


def test_a_files_lines_stand_in_order_under_its_whole_path(memory):
    steps = [*read(TAX, ["def round_cents(gross_amount):"], 40), *read(TAX, SOURCE)]
    assert working_set(ledger_of(memory, steps)).splitlines() == [
        f"- {TAX} [r:4] [r:6]",
        "  > 1→import decimal_tools",
        "  > 2→def vat_rate(country_code):",
        "  > 3→ return RATE_TABLE[country_code]",
        "  > 40→def round_cents(gross_amount):",
    ]


def test_an_edit_shows_what_it_added_and_removed_and_the_old_line_is_gone(memory):
    old, new = "RATE_TABLE[country_code]", "RATE_TABLE.get(country_code, ZERO_RATE)"
    steps = [*read(TAX, SOURCE), *used("Edit", "Updated.", file_path=TAX, old_string=old, new_string=new)]
    shown = working_set(ledger_of(memory, steps))
    assert shown.endswith(f"  edit [r:5]:\n  > - {old}\n  > + {new}")
    assert "3→" not in shown
    assert shown.count(TAX) == 1


def test_a_refused_edit_replaces_nothing(memory):
    refusal = "The user doesn't want to proceed with this tool use."
    edit = used("Edit", refusal, file_path=TAX, old_string="RATE_TABLE[country_code]", new_string="ZERO_RATE")
    shown = working_set(ledger_of(memory, [*read(TAX, SOURCE), *edit]))
    assert "3→ return RATE_TABLE[country_code]" in shown
    assert "ZERO_RATE" not in shown


def test_lines_read_before_an_edit_of_unknown_text_say_so(memory):
    steps = [*exchange("cat src/tax.py", "\n".join(SOURCE)), *exchange("sed -i '1d' src/tax.py")]
    assert "- src/tax.py [r:4] (edited since, at [r:5])" in ledger_of(memory, steps)


def test_styling_plan_calls_and_followed_searches_are_left_out(memory):
    view = ['<path d="M19 7l-.867 12.142A2" />', '<p className="bg-slate-800 mt-0.5">', "const taxLabel = getLabel();"]
    steps = [
        *used("TaskUpdate", "Updated task #1", taskId="1", status="in_progress"),
        *used("Grep", "src/View.tsx:3:const taxLabel = getLabel();", pattern="taxLabel"),
        *read("/app/src/View.tsx", view),
    ]
    assert working_set(ledger_of(memory, steps)) == "- /app/src/View.tsx [r:8]\n  > 3→const taxLabel = getLabel();"


def test_the_part_of_a_file_that_the_task_names_comes_before_files_read_later(memory):
    def module(name):
        return [f"{name}_value_{n} = load_{name}_{n}()" for n in range(200)]

    history = [user("In tax.py, make tax_value_120 lazy."), *read(TAX, module("tax"))]
    for name in ("cart", "mail", "users"):
        history += read(f"/app/src/{name}.py", module(name))
    shown = working_set(block(memory.run(3000, id="r").compose([*history, *work(20)]), "ledger"))
    assert all(f"tax_value_{n} = " in shown for n in range(117, 124))
    assert "tax_value_20 = " not in shown
