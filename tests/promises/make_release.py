"""Records what a release stores, in a new folder of releases/. That release's own code does all the work.

    MARTFLOW_EMULATOR_PYTHON=.ci/tools/emulator/bin/python uv run python -m tests.promises.make_release CHECKOUT NAME

Run it with the dependencies that the release pins, and never edit or remake a folder afterwards.
"""

import io
import json
import lzma
import os
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from typer.testing import CliRunner

from tests.promises import estate, shop
from tests.promises.sites import RELEASES, Site, command_line, dump_bigquery, out_of_date, serving, write


def main(checkout, folder, scratch):
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ.update(PREFECT_HOME=str(scratch / "home"), DO_NOT_TRACK="1", NO_GCE_CHECK="true")
    os.environ["PYTHONPATH"] = str(checkout / "src")
    sys.path.insert(0, str(checkout / "src"))
    import martflow

    assert Path(martflow.__file__).is_relative_to(checkout), f"{checkout} has no src/martflow"
    paths = [str(each) for each in (scratch, checkout, sys.prefix, sys.base_prefix, Path.cwd())]
    files = _shop_files(scratch / "shop", paths)
    if _has_status():
        files |= _estate_files(scratch / "estate")
    for name, content in files.items():
        assert not [path for path in paths if path.encode() in content], f"{name} holds a path of this machine"
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / f"{name}.xz").write_bytes(lzma.compress(content))


def _shop_files(scratch, paths):
    local, remote = (write(scratch / name, shop.FILES) for name in ("local", "remote"))
    with _prefect_api(remote), _on_the_emulator(remote) as site:
        seen = {"bigquery": _live_in_the_shop(site)}
        dump = dump_bigquery(site.admin)
    with serving(local):
        seen["duckdb"] = _live_in_the_shop(Site(local))
    _forget_paths(local / ".martflow/prefect", paths)
    shutil.rmtree(local / ".martflow/prefect/ui")  # Prefect's own files, which it copies there at each start.
    return {"project.tar": _archive(local), "bigquery.json": _json(dump), "seen.json": _json(seen)}


def _estate_files(scratch):
    """The estate's runs go to a Prefect server that is not kept, so that its files stay small."""
    local, remote = (write(scratch / name, estate.FILES) for name in ("local", "remote"))
    with _prefect_api(remote), _on_the_emulator(remote) as site:
        seen = {"duckdb": _live_in_the_estate(Site(local)), "bigquery": _live_in_the_estate(site)}
        dump = dump_bigquery(site.admin)
    shutil.rmtree(local / ".martflow/prefect")  # A run starts a server there before it finds the configured one.
    return {"estate.tar": _archive(local), "estate.json": _json({"bigquery": dump, "seen": seen})}


def _live_in_the_shop(site):
    """Returns what the release itself then shows its user."""
    shop.live_through(site)
    history = {"runs": site.expect(0, "history")["runs"], **site.expect(0, "history", "marts.latest")}
    seen = {"tables": site.read([*shop.MARTS, *shop.RECORD]), "history": history}
    if _has_status():
        seen["status"] = site.expect(1, "status")
    return seen


def _live_in_the_estate(site):
    estate.live_through(site)
    status = site.expect(1, "status")
    assert out_of_date(status) == estate.OUT_OF_DATE, json.dumps(status, indent=1)
    return {"tables": site.read(estate.TABLES), "status": status}


def _has_status():
    return CliRunner().invoke(command_line(), ["status", "--help"]).exit_code == 0


def _json(document):
    return json.dumps(document, default=str).encode()


def _archive(root):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.add(root, ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False))
    return content.getvalue()


@contextmanager
def _prefect_api(root):
    """Prefect is imported late, so that it sees the environment that `main` sets."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with serving(root) as api, temporary_settings({PREFECT_API_URL: api}):
        yield


@contextmanager
def _on_the_emulator(root):
    """Through the stand-in, since the emulator alone cannot clone a renamed mart."""
    from tests.strict.emulator import running_emulator
    from tests.strict.stand_in import StrictBigQuery

    emulator = running_emulator(os.environ["MARTFLOW_EMULATOR_PYTHON"], root.parent)
    with emulator as address, StrictBigQuery(address) as stand_in:
        yield Site(root, stand_in.admin(shop.PROJECT, shop.LOCATION), stand_in.url)


def _forget_paths(server_folder, paths):
    """The local server's log and its flow runs name folders of this machine."""
    (server_folder / "server.log").write_text("")
    with closing(sqlite3.connect(server_folder / "prefect.db", isolation_level=None)) as database:
        columns = "SELECT t.name, c.name FROM sqlite_schema AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table'"
        for table, column in database.execute(columns).fetchall():
            for path in paths:
                update = (
                    f'UPDATE "{table}" SET "{column}" = replace("{column}", :path, :new) WHERE instr("{column}", :path)'
                )
                database.execute(update, {"path": path, "new": "/elsewhere"})
        database.execute("VACUUM")


if __name__ == "__main__":
    if len(sys.argv) != 3 or (RELEASES / sys.argv[2]).exists():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]).resolve(), RELEASES / sys.argv[2], Path(temporary).resolve())
