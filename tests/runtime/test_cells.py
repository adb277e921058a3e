import pytest

from n8n_vitals.outputs.cells import cell_text


@pytest.mark.parametrize(
    "text",
    [
        *("0aZk3PqLm9XwT2bC", "7E5kQ1n8RtYu0pAs", "1Mar2xYzAbCdEfGh", "42", "w1"),
        *("2024 orders", "1. Import", "[Prod] Sync", "📧 Mail", "#general digest", "May", "Marketing 2"),
    ],
)
def test_an_id_or_a_name_that_a_spreadsheet_leaves_alone_is_written_as_it_is(text):
    assert cell_text(text) == text


@pytest.mark.parametrize(
    "text",
    [
        *("=1+1", "+cmd", "-x", "@SUM(A1)", "\uff1d1+x"),
        *("007", "1234567890123456", "12345678E1234567", "1e5", "1.50", "$5", "(5)", "50%", "1/2"),
        *("May 1", "1Mar2026", "2026-01-31", "2026-01-31T18:00", "7 pm", "TRUE", "#N/A", "#REF!"),
    ],
)
def test_a_formula_or_a_value_is_marked_as_text(text):
    assert cell_text(text) == f"'{text}"
    assert cell_text(f"\t\r {text}") == f"'{text}"
