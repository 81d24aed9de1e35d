import base64
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pytest
import shapely
from scipy import stats

import acinus
from acinus.cli import main
from acinus.errors import StudyError
from acinus.reporting import sections
from acinus.reporting.figures.style import ReportFigure, create_panel_grid
from acinus.reporting.sections.base import ReportSection
from acinus.tables.writer import Table
from tests.cohort.lung_studies import make_lung_map, make_random_tumors, write_lung_study
from tests.helpers import make_block_image, read_csv_rows, write_annotations, write_tiff

# Names that a spreadsheet, a browser or Matplotlib would interpret unless they are escaped.
FORMULA_GROUP = "=1+1"
MARKUP_GROUP = "<b>$x^$</b>"
FORMULA_COLUMN = "{=2+2}"
ANIMAL_COUNT = 12


class PageParser(HTMLParser):
    """Collects a page's text, and each element's tag and attributes."""

    def __init__(self):
        super().__init__()
        self.elements = []
        self.text = ""

    def handle_starttag(self, tag, attrs):
        self.elements.append({"tag": tag, **dict(attrs)})

    def handle_data(self, data):
        self.text += data

    def find_elements(self, *tags):
        return [element for element in self.elements if element["tag"] in tags]


@pytest.fixture(scope="module")
def lung_report(tmp_path_factory):
    """A report of two groups over two days, with pooled tests, a correlation and a rater."""
    directory = tmp_path_factory.mktemp("report")
    rng = np.random.default_rng(1)
    map_by_slide = {}
    lines = [f"slide,animal,{FORMULA_COLUMN},day,weight"]
    for index in range(ANIMAL_COUNT):
        map_by_slide[f"s{index}"] = make_lung_map(make_random_tumors(rng, 6 + index, index % 2), 5)
        group = MARKUP_GROUP if index % 2 else FORMULA_GROUP
        lines.append(f"s{index},{index:03},{group},{1 + index // 6},{20 + index % 5}")
    (directory / "sheet.csv").write_text("\n".join(lines))
    return acinus.report(
        write_lung_study(directory, map_by_slide),
        samples=directory / "sheet.csv",
        by=f"{FORMULA_COLUMN},day",
        pooled="ks",
        correlate="weight",
        rater=write_annotations(directory / "s0.geojson", ("G1", shapely.box(3, 3, 20, 20))),
        reference=FORMULA_GROUP,
    )


@pytest.fixture(scope="module")
def parsed_page(lung_report):
    parser = PageParser()
    parser.feed(lung_report.page.read_text(encoding="utf-8"))
    return parser


def select_tumor_count_rows(rows):
    return [row for row in rows if row["topic"] == "Lesions per section" and row["measure"] == "tumour"]


def test_page_escapes_names_in_html_and_svg(parsed_page):
    assert not parsed_page.find_elements("b", "script", "iframe")
    assert MARKUP_GROUP in parsed_page.text
    encoded_svg = parsed_page.find_elements("img")[0]["src"].split(",")[1]
    svg = ElementTree.fromstring(base64.b64decode(encoded_svg))
    assert MARKUP_GROUP in " ".join(svg.itertext())


def test_page_embeds_all_images(parsed_page):
    images = parsed_page.find_elements("img")
    assert all(image["src"].startswith("data:") for image in images)
    assert sum(image["alt"].startswith("The overlay of") for image in images) == ANIMAL_COUNT


def test_page_shows_rater_agreement(parsed_page):
    assert "Agreement with a rater" in parsed_page.text


def test_page_links_resolve(lung_report, parsed_page):
    element_ids = {element.get("id") for element in parsed_page.elements}
    for link in parsed_page.find_elements("a"):
        if link["href"].startswith("#"):
            assert link["href"][1:] in element_ids
        else:
            assert (lung_report.page.parent / link["href"]).is_file()


def test_figures_are_saved_as_svg_and_png(lung_report):
    svg_names = {path.stem.removeprefix("figure-") for path in lung_report.files.glob("*.svg")}
    png_names = {path.stem.removeprefix("figure-") for path in lung_report.files.glob("*.png")}
    assert svg_names == png_names
    assert svg_names > {
        *("composition-by-animal", "composition", "composition-time-course"),
        *("composition-relative-time-course", "lesions-per-mm2", "burden-with-white-space"),
        *("cumulative-sizes", "share-of-lesions-by-grade", "grades-of-each-tumour"),
        *("make-up-of-tumour-grades", "shannon-index", "area-in-largest-lesions"),
    }


def test_animal_table_agrees_with_lesion_table(lung_report):
    rows = select_tumor_count_rows(read_csv_rows(lung_report.files / "animals.csv"))
    count_by_animal = {row["animal"]: float(row["value"]) for row in rows}
    assert count_by_animal == {f"{index:03}": 6 + index for index in range(ANIMAL_COUNT)}
    assert rows[0][FORMULA_COLUMN] == "'=1+1"
    assert len(read_csv_rows(lung_report.files / "lesions.csv")) == sum(count_by_animal.values())


def test_statistics_match_scipy(lung_report):
    row_by_comparison = {row["comparison"]: row for row in select_tumor_count_rows(lung_report.tests)}
    expected_p = stats.ttest_ind([12, 14, 16], [6, 8, 10], equal_var=False).pvalue
    assert row_by_comparison["=1+1, day 2 against =1+1, day 1"]["p"] == pytest.approx(expected_p)
    indices = np.arange(ANIMAL_COUNT)
    expected_rho = stats.spearmanr(indices, indices % 5).statistic
    assert row_by_comparison["rho with weight"]["estimate"] == pytest.approx(expected_rho)


def test_workbook_stores_names_as_text(lung_report):
    workbook = openpyxl.load_workbook(lung_report.files / "tables.xlsx")
    cell_types = {cell.data_type for sheet in workbook for row in sheet.iter_rows() for cell in row}
    assert "f" not in cell_types
    assert [cell.value for cell in workbook["animals"][2]][:2] == ["000", FORMULA_GROUP]


def test_prism_workbook_has_grouped_layout(lung_report):
    rows = list(openpyxl.load_workbook(lung_report.files / "prism.xlsx")["lesions-per-section"].values)
    assert rows[0] == ("tumour (lesions per section)", *[FORMULA_GROUP] * 3, *[MARKUP_GROUP] * 3)
    assert rows[1] == ("1", 6, 8, 10, 7, 9, 11)
    assert rows[2] == ("2", 12, 14, 16, 13, 15, 17)
    assert rows[-1] == ("2", "006", "008", "010", "007", "009", "011")


def test_methods_describe_only_what_was_run(lung_report):
    expected_phrases = [
        *("Existing class maps of 12 sections", "at least 500 µm²", "n = 3"),
        *("Welch t", "mixed model", "pooled (Kruskal"),
    ]
    for phrase in expected_phrases:
        assert phrase in lung_report.methods
    assert "smoothed" not in lung_report.methods
    assert "Tukey" not in lung_report.methods


def test_report_replaces_only_files_of_previous_report(tmp_path, color_model, capsys):
    slide_path = write_tiff(tmp_path / "report.tif", make_block_image())
    study_directory = acinus.analyze(slide_path, color_model, tmp_path / "s", lesions=["pink"]).folder
    first_report = acinus.report(study_directory)
    assert first_report.tests == []
    assert "nothing was tested" in first_report.methods
    assert "synthetic" in first_report.notices[0]

    (first_report.files / "notes.txt").write_text("user data")
    shutil.rmtree(study_directory / "report/colour")
    acinus.analyze(slide_path, color_model, study_directory)
    assert main(["report", str(study_directory)]) == 0
    assert "report.html" in capsys.readouterr().out
    assert (first_report.files / "notes.txt").exists()
    assert not (first_report.files / "lesions.csv").exists()

    (tmp_path / "other.html").write_text("user data")
    with pytest.raises(StudyError, match="would be overwritten"):
        acinus.report(study_directory, out=tmp_path / "other.html")


def test_report_includes_section_from_new_table_row(tmp_path, monkeypatch):
    class ExampleSection(ReportSection):
        # This template shows `title`, and the figures under that heading.
        template_name = "prediction.html"
        title = "Example <i>"

        def get_navigation_labels(self):
            return [self.title]

        def iter_notices(self):
            yield 'Slide <b> needs `level="<u>"`.'

        def iter_methods_sentences(self):
            yield "An example was run."

        def build_tables(self):
            return {"example": Table(["value"], [[1]])}

        def build_figures(self):
            yield ReportFigure(
                self.title, "example", "An example caption.", create_panel_grid([""], 1, "")[0]
            )

    new_row = sections.SectionRow(lambda context: [ExampleSection()])
    monkeypatch.setattr(sections, "SECTION_TABLE", (*sections.SECTION_TABLE, new_row))
    report = acinus.report(write_lung_study(tmp_path, {"a": make_lung_map([])}))
    html = report.page.read_text(encoding="utf-8")
    assert '<a href="#example-i">Example &lt;i&gt;</a>' in html
    assert '<h2 id="example-i">Example &lt;i&gt;</h2>' in html
    assert "<li>Slide &lt;b&gt; needs <code>level=&#34;&lt;u&gt;&#34;</code>.</li>" in html
    assert "An example caption." in html
    assert report.methods.endswith(". An example was run.")
    assert read_csv_rows(report.files / "example.csv") == [{"value": "1"}]
    assert (report.files / "figure-example.png").is_file()


def test_page_loads_all_images_without_overflow_in_browser(lung_report, browser_context):
    page = browser_context.new_page()
    page.goto(lung_report.page.as_uri())
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.evaluate("document.images.length") > 30
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.get_by_role("columnheader", name=MARKUP_GROUP).first.is_visible()
