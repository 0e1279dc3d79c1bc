"""`otelmw dashboards`."""

import argparse
import re
import sys
import zipfile

import pytest
import yaml
from hatchling.builders.wheel import WheelBuilder

from otelmw.cli import dashboards
from tests.dashboards.shipped import FOLDER, ROOT, alerts, succeed


def command(*arguments):
    parser = argparse.ArgumentParser()
    dashboards.add_parser(parser.add_subparsers())
    args = parser.parse_args(["dashboards", *map(str, arguments)])
    return args.run(args)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_it_writes_the_committed_files(tmp_path):
    assert command(tmp_path / "new" / "folder") == 0
    written = contents(tmp_path / "new" / "folder")
    assert written.pop("runbooks.md") == (ROOT / "docs/runbooks.md").read_bytes()
    assert written == {name: (FOLDER / name).read_bytes() for name in written}
    assert len(written) == 6


def test_a_wheel_built_from_what_docker_copies_writes_the_same(tmp_path):
    source = tmp_path / "source"
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).symlink_to(ROOT / name)
    (wheel,) = WheelBuilder(str(source)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    script = "import otelmw.cli as cli; print(cli.__file__); raise SystemExit(cli.main())"
    said = succeed(sys.executable, "-c", script, "dashboards", "../out", cwd=tmp_path / "site")
    assert said.startswith(str(tmp_path))
    command(tmp_path / "checkout")
    assert contents(tmp_path / "out") == contents(tmp_path / "checkout")


def test_links_point_where_the_user_says(tmp_path):
    grafana, page = "https://ops.example/grafana", "https://wiki.example/runbooks.md"
    command(tmp_path, "--grafana-url", f"{grafana}/", "--runbook-url", page)
    rules = yaml.safe_load((tmp_path / "prometheus/rules.yml").read_text())["groups"][0]["rules"]
    notes = {rule["alert"]: rule["annotations"] for rule in rules if "alert" in rule}
    for name in alerts():
        assert notes[name]["runbook_url"] == f"{page}#{name.lower()}"
        assert notes[name]["dashboard_url"].startswith(f"{grafana}/d/otelmw-")


@pytest.mark.parametrize(
    "url", ["ops.example", "http://", "http://a b", "http://a/{{x}}", "http://a?b", "http://a\\1"]
)
def test_a_url_that_would_break_the_rules_is_refused(tmp_path, capsys, url):
    with pytest.raises(SystemExit):
        command(tmp_path, "--runbook-url", url)
    assert repr(url) in capsys.readouterr().err
    assert not contents(tmp_path)


def test_an_edited_file_is_replaced_only_by_force(tmp_path, capsys):
    assert command(tmp_path) == command(tmp_path) == 0
    edited = tmp_path / "alertmanager/alertmanager.yml"
    edited.write_text("mine")
    assert command(tmp_path) == 1
    assert str(edited) in capsys.readouterr().err
    assert edited.read_text() == "mine"
    assert command(tmp_path, "--force") == 0
    assert edited.read_text() != "mine"


def test_a_file_in_the_folders_place_is_named(tmp_path, capsys):
    (tmp_path / "taken").touch()
    assert command(tmp_path / "taken") == 1
    assert "Not a directory" in capsys.readouterr().err
