"""The commands."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import vicinal
from vicinal._runtime.files import atomic_write
from vicinal.cli.options import AsJson, Columns, CsvOutput, Data, Device, Id, Target, with_groups
from vicinal.cli.outputs import PICTURES, check_output, print_answers, print_json, write_frames
from vicinal.cli.terminal import progress, remark

Group = dict[str, Any]

# Plain help needs no import of Rich, which would double its time.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"vicinal {vicinal.__version__}")
        raise typer.Exit


@app.callback()
def _vicinal(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Exact nearest neighbours for tables as people have them.

    Start with: vicinal report DATA --target COLUMN
    """


@app.command()
@with_groups
def report(
    data: Data,
    target: Target,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")] = Path("report.html"),
    as_json: AsJson = False,
    device: Device = "cpu",
    *,
    aim: Group,
    rule: Group,
    splitting: Group,
    picking: Group,
    reading: Group,
) -> None:
    """Study how well a column can be predicted, and write the answers as a web page."""
    check_output(output, ["HTML"], data)
    with progress("reading", 7) as show:
        from vicinal.report.answers import answers

        table = vicinal.read_table(data, **reading)
        table.column(target)  # A slip in the name is told before the slow imports.
        study = vicinal.study_table(table, target, on_step=show, device=device, **aim, **rule, **splitting, **picking)
        show("drawing")
        vicinal.write_report(study, output)
    remark(study.model.remarks_)
    print_json(study.figures()) if as_json else print_answers(answers(study))
    remark([f"Wrote {output}"])


@app.command()
@with_groups
def fit(
    data: Data,
    target: Target,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")] = Path("model.vicinal"),
    keep: Annotated[
        float | None, Option(help="Store only prototypes: this share of the rows, or this many if above 1.")
    ] = None,
    as_json: AsJson = False,
    device: Device = "cpu",
    *,
    aim: Group,
    rule: Group,
    splitting: Group,
    picking: Group,
    reading: Group,
) -> None:
    """Choose the best rule for classes or a number, and save a model."""
    check_output(output, ["a model"], data)
    with progress("reading", 3) as show:
        from vicinal.report.answers import model_answers
        from vicinal.study.models import model_for
        from vicinal.study.target import Target as TargetColumn

        table = vicinal.read_table(data, **reading)
        found = TargetColumn.of(table, target)
        show("choosing a rule" if keep is None else "learning prototypes")
        amount = int(keep) if keep is not None and keep > 1 and keep.is_integer() else keep
        model = model_for(found, keep=amount, device=device, **aim, **rule, **splitting, **picking).fit(table, found)
        show("saving")
        vicinal.save(model, output)
    remark(model.remarks_)
    print_json(model.figures()) if as_json else print_answers(model_answers(model))
    remark([f"Wrote {output}"])


@app.command()
@with_groups
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that `vicinal fit` wrote.")],
    data: Data,
    output: CsvOutput = None,
    explain: Annotated[bool, Option("--explain", help="Add the training rows that decided.")] = False,
    id: Id = None,
    device: Device = "cpu",
    *,
    reading: Group,
) -> None:
    """Predict for the rows of a table, and score that if they have the target."""
    check_output(output, ["CSV"], model, data)
    with progress("loading the model"):
        from vicinal.study import Predictor
        from vicinal.study.model import TableModel

        loaded = vicinal.load(model, device=device)
    if not isinstance(loaded, TableModel) or not loaded.__sklearn_is_fitted__():
        raise ValueError(f"{model} holds no fitted model of a table, which `vicinal fit` makes. Load it in Python.")
    predictor = Predictor(loaded, explain=explain, id=id)
    write_frames(predictor.stream(_scan(data, reading)), output)
    remark(predictor.remarks())


@app.command()
@with_groups
def density(
    data: Data,
    columns: Columns = None,
    method: Annotated[Literal["parzen", "knn", "histogram"], Option(help="The estimator.")] = "parzen",
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV file, or a picture: .png, .svg or .pdf.")
    ] = None,
    grid: Annotated[int | None, Option(min=2, help="Give values at this many points a side, not at the rows.")] = None,
    bandwidth: Annotated[
        str | None, Option(help="For parzen: a width, scott, silverman, sheather-jones or cv.")
    ] = None,
    kernel: Annotated[str | None, Option(help="For parzen: such as gaussian, epanechnikov or hypercube.")] = None,
    k: Annotated[int | None, Option("-k", "--k", min=1, help="For knn: the number of neighbours.")] = None,
    bins: Annotated[int | None, Option(min=1, help="For histogram: the number of bins a side.")] = None,
    bounds: Annotated[
        str, Option(metavar="LOW:HIGH,...", help="Limits, such as 0: or 0:1, for all columns or each; auto or none.")
    ] = "auto",
    log: Annotated[bool, Option("--log", help="Smooth, and draw, on the scale of logarithms.")] = False,
    *,
    reading: Group,
) -> None:
    """Estimate the density of some columns, as values or a picture."""
    check_output(output, ["CSV", "a picture"], data)
    with progress("estimating"):
        from vicinal.study import table_density

        estimator = _density_estimator(method, {"bandwidth": bandwidth, "kernel": kernel, "k": k, "bins": bins})
        limits = _density_bounds(bounds)
        found = table_density(vicinal.read_table(data, **reading), estimator, columns or (), bounds=limits, log=log)
        remark(found.remarks)
        if output and output.suffix.lower() in PICTURES:
            from vicinal.report.pictures import density_picture

            picture = density_picture(found, output.suffix.lower()[1:], grid)
            with atomic_write(output) as file:
                file.write(picture)
            return
        values = found.on_grid(grid) if grid else found.at_rows()
    write_frames([values], output)


@app.command()
@with_groups
def neighbors(
    data: Data,
    queries: Annotated[
        Path | None, Argument(metavar="[QUERIES]", help="By default each row of DATA, less itself.")
    ] = None,
    k: Annotated[int, Option("-k", "--k", min=1, help="The number of neighbours.")] = 5,
    output: CsvOutput = None,
    metric: Annotated[str, Option(help="Such as euclidean, cosine, or haversine for degrees.")] = "euclidean",
    scaling: Annotated[
        Literal["none", "standard", "robust"] | None,
        Option(help="By default none, or standard if there are categories."),
    ] = None,
    device: Device = "cpu",
    *,
    picking: Group,
    reading: Group,
) -> None:
    """List the exact nearest rows of DATA, by their lines."""
    check_output(output, ["CSV"], data, queries)
    with progress("indexing"):
        from vicinal.study import TableNeighbors
        from vicinal.study.array_neighbors import ArrayNeighbors, large_array

        finder: ArrayNeighbors | TableNeighbors
        is_as_stored = scaling in (None, "none") and metric != "haversine" and not any(picking.values())
        if is_as_stored and (rows := large_array(data)) is not None:
            finder = ArrayNeighbors(rows, metric=metric, device=device)
        else:
            finder = TableNeighbors(
                vicinal.read_table(data, **reading), metric=metric, scaling=scaling, device=device, **picking
            )
    write_frames(finder.of_rows(k) if queries is None else finder.of(_scan(queries, reading), k), output)
    remark(finder.remarks)


@app.command()
@with_groups
def outliers(
    data: Data,
    top: Annotated[int, Option(min=1, help="How many rows to list.")] = 50,
    k: Annotated[int, Option("-k", "--k", min=1, help="Neighbours: more than the largest group of odd rows.")] = 20,
    output: CsvOutput = None,
    id: Id = None,
    device: Device = "cpu",
    *,
    picking: Group,
    reading: Group,
) -> None:
    """List the oddest rows of DATA, and the columns that make each odd."""
    check_output(output, ["CSV"], data)
    with progress("comparing rows"):
        from vicinal.study import table_outliers

        found = table_outliers(vicinal.read_table(data, **reading), top=top, k=k, id=id, device=device, **picking)
    write_frames([found.rows], output)
    remark(found.remarks)


@app.command("compile")
def compile_(
    all_levels: Annotated[
        bool, Option("--all-levels", help="Also for other processors, as for an image that will run elsewhere.")
    ] = False,
) -> None:
    """Compile now the kernels that would otherwise be compiled on first use."""
    with progress("starting") as show:
        from vicinal._ahead.workers import compile_ahead

        counts = compile_ahead(all_levels, True, lambda level: show(f"compiling for {level}"))
    remark(f"{count} kernels are ready for {level}" for level, count in counts.items())


def _scan(path: Path, reading: Group) -> Iterator[Any]:
    for batch in vicinal.scan_table(path, **reading):
        yield batch
    remark(batch.remarks)


def _density_bounds(text: str) -> Any:
    if text in ("auto", "none"):
        return None if text == "none" else text
    try:
        pairs = [[float(end) if end.strip() else None for end in pair.split(":")] for pair in text.split(",")]
        return [(low, high) for low, high in pairs]
    except ValueError:
        raise ValueError(f"--bounds takes LOW:HIGH, such as 0: or 0:1, or auto or none, not {text!r}.") from None


def _density_estimator(method: str, options: Group) -> Any:
    name, own = {
        "parzen": ("KernelDensity", {"bandwidth": "bandwidth", "kernel": "kernel"}),
        "knn": ("KNeighborsDensity", {"k": "n_neighbors"}),
        "histogram": ("HistogramDensity", {"bins": "bins"}),
    }[method]
    given = {key: value for key, value in options.items() if value is not None}
    if foreign := [key for key in given if key not in own]:
        raise ValueError(f"--{foreign[0]} does not apply to --method {method}.")
    with suppress(KeyError, ValueError):  # Anything but a number is a rule's name, which the estimator checks.
        given["bandwidth"] = float(given["bandwidth"])
    return getattr(vicinal, name)(**{own[key]: value for key, value in given.items()})
