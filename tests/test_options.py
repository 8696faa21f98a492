import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from project.__main__ import COMMANDS

from .helpers import LOGS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model.lrr 1", "model.lrr"),
        ("--trainer.max_epoch 1", "max_epoch"),
        ("--config quik", "quick"),
        ("--model.net vgg", "tutorial"),
        ("--model.net timm/hf-hub:someone/net", "timm has no model"),
        ("--model.optimizer adam", "adamw"),
        ("--model.schedule step", "cosine"),
        ("--model.lr -1", "--model.lr must be above 0"),
        ("--model.lr nan", "lr"),
        ("--model.lr fast", "model.lr"),
        ("--model.low_res_epochs -1", "--model.low_res_epochs must be 0 or more"),
        ("--data.batch_size 0", "--data.batch_size"),
        ("--data.batch_size large", "--data.batch_size must be above 0, or auto"),
        ("--data.val_fraction 1", "--data.val_fraction"),
        ("--data.source nowhere", "cifar10"),
        ("--seed_everything -1", "--seed_everything"),
        ("--trainer.max_epochs 0", "max_epochs"),
        ("--trainer.max_epochs -1", "needs an end"),
        ("--trainer.accumulate_grad_batches 0", "accumulate_grad_batches"),
        ("--trainer.accelerator cpu --trainer.devices many", "devices"),
        ("--trainer.accelerator abacus", "abacus"),
        ("--trainer.precision bf16-true", "bf16-mixed"),
        ("--trainer.val_check_interval 999", "val_check_interval"),
        ("--trainer.limit_train_batches 0.001", "limit_train_batches"),
        ("--trainer.limit_val_batches 0.001", "limit_val_batches"),
        ("--model.schedule plateau --data.val_fraction 0", "--model.plateau_on train_loss"),
        ("--ckpt_path gone.ckpt", "gone.ckpt"),
        ("--ckpt_path last", "no run"),
        ("--name ../outside", "plain folder name"),
    ],
)
def test_bad_options_get_one_message_and_leave_no_folder(fit, options, message):
    assert message in fit(*options.split(), status=2)
    assert not list(LOGS.glob("*"))


@pytest.mark.parametrize("command", ["validate", "test"])
def test_scoring_needs_a_checkpoint(run, command):
    assert "--ckpt_path is required" in run(command, status=2)


def test_scoring_keeps_the_inputs_of_training(run, trained):
    assert "has 0.1, not 0.5" in run("validate", "--ckpt_path", trained, "--data.val_fraction", 0.5, status=2)


def settings(run, *options):
    """What --print_config writes to stdout. The line about the recipe, on stderr, comes last."""
    return yaml.safe_load(run("fit", *options, "--print_config").rpartition("Using ")[0])


EARLY = "trainer:\n  callbacks: [{class_path: EarlyStopping, init_args: {monitor: val_loss}}]\n"


@pytest.mark.parametrize(
    "options",
    ["", "--data.source photos", "--data.source photos --model.net fast", "--model.net resnet20", "--weights best"],
)
def test_a_config_that_names_no_net_goes_on_top_of_the_usual_recipe(run, options):
    Path("early.yaml").write_text(EARLY)
    plain, watched = settings(run, *options.split()), settings(run, "--config", "early.yaml", *options.split())
    assert watched["trainer"].pop("callbacks")[0]["class_path"].endswith("EarlyStopping")
    assert plain["trainer"].pop("callbacks") is None
    assert watched == plain
    assert settings(run, "--config", "debug", *options.split())["model"]["net"] == plain["model"]["net"]


def test_a_config_that_names_a_net_stands_alone(run):
    Path("mine.yaml").write_text("model: {net: resnet20}")
    mine = settings(run, "--config", "mine.yaml")
    assert (mine["data"]["batch_size"], mine["model"]["low_res_epochs"]) == (250, 0)
    assert settings(run, "--config", "default", "--data.source", "photos")["model"]["net"] == "lean"
    assert "Using the default recipe, then the debug recipe." in run("fit", "--config", "debug", "--print_config")


def test_a_bad_option_is_refused_before_the_data_is_read(run):
    assert "--model.lr must be above 0" in run("fit", "--data.source", "nowhere", "--model.lr", -1, status=2)


def test_no_config_means_the_default_recipe(run):
    assert run("fit", "--print_config") == run("fit", "--config", "default", "--print_config")
    assert "low_res_epochs: 3" in run("fit", "--print_config")
    assert "low_res_epochs: 0" in run("fit", "--config", "tutorial", "--print_config")


def test_configs_stack_and_flags_win_wherever_they_stand(run):
    Path("mine.yaml").write_text("model: {lr: 0.5, warmup: 0.25}")
    printed = settings(run, "--model.lr", 0.3, "--config", "tutorial", "--config=mine.yaml")
    assert (printed["model"]["lr"], printed["model"]["warmup"], printed["model"]["net"]) == (0.3, 0.25, "tutorial")


def test_a_config_as_people_type_it(fit, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    Path("typed.yml").write_bytes("\ufeffmodel:\r\n  lr: 1e-3  # café\r\ndata:\r\n  root: ~/cache\r\n".encode())
    fit("--config", "~/typed.yml")
    settings = yaml.safe_load((LOGS / "version_0" / "config.yaml").read_text())
    assert (settings["model"]["lr"], Path(settings["data"]["root"])) == (0.001, tmp_path.resolve() / "cache")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"model: {lrr: 1}", "lrr"),
        (b"model:\n\tlr: 1", "line 2"),
        ("model: {}".encode("utf-16"), "UTF-8"),
        (b"# model: {lr: 1}\n", "no settings"),
    ],
)
def test_a_bad_config_is_named(fit, text, message):
    Path("bad.yaml").write_bytes(text)
    output = fit("--config", "bad.yaml", status=2)
    assert message in output
    assert "bad.yaml" in output


@pytest.mark.parametrize("key", ["data.source", "data.flip", "model.net", "model.label_smoothing"])
def test_a_key_with_no_value_is_named(run, key):
    Path("blank.yaml").write_text(key.replace(".", ":\n  ") + ":\n")
    assert f"{key} has no value" in run("fit", "--config", "demo", "--config", "blank.yaml", status=2)
    assert not LOGS.exists()


@pytest.mark.parametrize("section", ["model", "trainer"])
def test_an_empty_section_is_named(fit, section):
    Path("blank.yaml").write_text(f"{section}:\n  # all commented out\ndata:\n  flip: false\n")
    assert f"`{section}:` with nothing under it" in fit("--config", "blank.yaml", status=2)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(run, command):
    assert f"python -m project {command}" in run(command, "--help")


def test_fit_help_is_short_and_has_every_option_but_the_trainers(run):
    text, options = run("fit", "--help"), settings(run)
    assert len(text.splitlines()) <= 120
    assert "a recipe overrides them" in " ".join(text.split())
    assert all(f"--{group}.{name} " in text for group in ("model", "data") for name in options[group])
    assert "--trainer.help" in text and "--trainer.profiler" not in text
    assert all(f"--trainer.{name} " in run("fit", "--trainer.help") for name in ("profiler", "max_epochs"))


@pytest.mark.parametrize(
    "line", ["--help", "--model.lr fast", "--data.mean x", "--model.net [1]", "--data.augment {a}"]
)
def test_no_help_or_error_shows_a_memory_address(run, line):
    assert not re.search("0x|lambda|<function", run("fit", *line.split(), status=(0, 2)))


@pytest.mark.parametrize("word", ["--help", "--version", "compare"])
def test_quick_commands_do_not_import_torch(word):
    code = f"import sys; from project.__main__ import main; main([{word!r}]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0
