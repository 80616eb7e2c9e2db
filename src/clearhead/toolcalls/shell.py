"""What a shell command does. A program that is not listed here may have changed anything."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from clearhead.text import file_names, word_set
from clearhead.toolcalls.action import Action, Change, Effect, Remove, Touch, View, Write, changes_in_patch
from clearhead.toolcalls.syntax import Program, programs_in

_PRINTERS = word_set("cat head tail nl sed bat less more get-content")
_LOOKERS = _PRINTERS | word_set(
    """cd pushd popd pwd ls dir wc grep egrep fgrep zgrep rg ag ack find fd tree awk sort uniq cut tr tac rev paste comm
    column which type whereis command stat file du df diff cmp echo printf true false test date printenv whoami id uname
    hostname ps pgrep lsof ss netstat free nproc uptime jq yq xxd od hexdump strings basename dirname realpath readlink
    sleep wait set source . seq md5sum sha1sum sha256sum zcat readelf objdump nm ldd man journalctl ping dig lscpu exit
    get-childitem select-string select-object test-path"""
)
_SILENT = word_set("true test set sleep mkdir touch chmod rm mv cp")
_WRAPPERS = word_set("sudo time timeout nohup nice env xargs exec npx bunx uvx stdbuf")
_RUNNERS = word_set("uv poetry pipenv pdm bundle")
_SHELLS = word_set("sh bash zsh dash")
_INTERPRETERS = word_set("python node ruby perl php bun deno tsx ts-node rscript lua") | _SHELLS
_BUILDERS = word_set(
    """pytest unittest tox nox jest vitest mocha rspec phpunit make cmake ninja just cargo go mvn gradle gradlew dotnet
    npm pnpm yarn pip uv tsc tsgo mypy pyright ty ruff eslint flake8 pylint biome gcc g++ cc clang rustc javac
    py_compile"""
)
_FORMATTERS = word_set("black isort autopep8 rustfmt dos2unix")
_MOVERS = word_set("mv cp ln install rsync")
_FILE_HANDLERS = _MOVERS | word_set("rm tee patch apply_patch mkdir rmdir touch chmod chown tar unzip gzip gunzip")
_EDITORS = _LOOKERS | _FILE_HANDLERS
_MANAGERS = word_set(
    "kubectl helm docker podman gh glab aws gcloud az terraform pulumi systemctl apt apt-get dnf brew vercel flyctl"
)
_DATABASES = word_set("psql mysql mariadb sqlite3 duckdb")
_OUTWARD = word_set("ssh scp sftp mail sendmail kill pkill killall reboot shutdown crontab dd twine")
_LOOKING_VERBS = word_set(
    "get list ls describe show view status logs log ps images inspect diff plan preview top search"
)
_OUTWARD_VERBS = word_set("deploy publish push release migrate seed upload send apply destroy delete rm exec")
_ROUTINE_TASK = re.compile(r"test|check|lint|build|compile|fmt|format|clean|install|all$|ci$|sync$|vet$|clippy$", re.I)
_GIT_LOOKS = word_set(
    """status diff log show grep blame ls-files ls-tree ls-remote rev-parse rev-list describe shortlog reflog cat-file
    merge-base check-ignore"""
)
_GIT_LISTS = word_set("branch tag remote config worktree")
_GIT_REWRITES = word_set("checkout switch restore reset stash pull merge rebase revert cherry-pick apply am clean")
_REWRITING_WORDS = word_set("--fix --write --in-place --inplace inplace fmt format")
_IN_PLACE = re.compile(r"-[a-zA-Z]{0,3}i|--in-?place")
_SENDING_OPTION = re.compile(r"-[a-zA-Z]{0,4}[dFT]|--(?:data|form|json|upload-file|post-|field|raw-field)")
_CHANGING_METHOD = re.compile(r"(?:-[a-zA-Z]{0,4}X|--request=|--method=)?(?:POST|PUT|PATCH|DELETE)$", re.I)
_WRITES_IN_CODE = re.compile(r"write|dump|unlink|rename|remove|[\"'][wa]b?\+?[\"']", re.I)
_PLAIN_SEARCH_OPTION = re.compile(r"-[niwEF]{0,4}(?:[ABC]\d{0,6})?")
_LINE_RANGE = re.compile(r"(\d{1,9})(?:,(?:(\d{1,9})|\+\d{1,9}|\$))?p")
_VERSION = re.compile(r"(?:(?<=^python)|(?<=^pip))[\d.]{1,8}$|\.exe$")
# Shells within shells. A deeper command is not read, and may have changed anything.
_DEEPEST = 3

CHANGING_SQL = re.compile(
    r"(?:^|[;(])\s{0,80}(?:insert\s+into|update\s+\S+\s+set|delete\s+from|(?:drop|alter|create)\s+\w|truncate|grant)",
    re.I | re.M,
)


def action_of(command: str, folder: str = "", depth: int = 0) -> Action:
    """Return what a shell command does.

    `folder` is where the command starts, and `depth` how many shells it stands within.
    """
    programs = programs_in(command) if depth < _DEEPEST else None
    if programs is None:
        named = (Touch(_at(folder, name), is_certain=False) for name in file_names(command.partition("\n")[0][:500]))
        return Action("run", Effect.UNKNOWN, changes=tuple(named), command=command, folder=folder)
    effect = Effect.NONE
    main = ""
    shown = list[Program]()
    steps = list[tuple[list[Program], Action]]()
    for program in programs:
        program.words = _unwrapped(program.words)
        name, *arguments = program.words
        if name == "cd":
            folder = _at(folder, arguments[0]) if arguments else ""
            continue
        if name in _SHELLS and len(arguments) > 1 and re.fullmatch(r"-\w*c", arguments[0]):
            inner = action_of(arguments[1], folder, depth + 1)
            if program is programs[-1] and not (shown or program.outputs):
                return inner
            its_effect, changes = inner.effect, inner.changes
        else:
            its_effect = _effect(name, arguments, program.input)
            changes = tuple(_placed(each, folder) for each in _changes(program, its_effect))
        if any(map(is_certain, changes)) or (changes and not its_effect):
            its_effect = max(its_effect, Effect.FILES)
        if its_effect > effect or not main:
            effect, main = its_effect, _title(program)
        paths = tuple(_at(folder, each) for each in _printed(program) if not changes)
        pipeline = list[Program]()
        if program.is_piped and steps:
            pipeline, before = steps.pop()
            its_effect = max(before.effect, its_effect)
            paths, changes = before.paths + paths, before.changes + changes
        steps.append(([*pipeline, program], Action("read", its_effect, paths, None, changes)))
        shown.append(program)
    paths = tuple(each for _, step in steps for each in step.paths)
    done = [
        step._replace(view=None if step.effect else _view(pipeline, step.paths), prints=_prints(pipeline, step))
        for pipeline, step in (steps if paths else ())
    ]
    is_edit = effect is Effect.FILES and all(each.words[0] in _EDITORS for each in shown)
    return Action(
        "edit" if is_edit else "run" if effect else "read" if paths else "search",
        effect,
        () if effect else paths,
        done[0].view if len(done) == 1 else None,
        tuple(each for _, step in steps for each in step.changes),
        command,
        main,
        folder,
        frozenset(_git_words(rest)[0] if name == "git" else name for name, *rest in (each.words for each in shown)),
        tuple(done) if len(done) > 1 and all(each.is_in_sequence for each in shown) else (),
    )


def is_certain(change: Change) -> bool:
    """Whether a change surely happened, and not only may have."""
    return not isinstance(change, Touch) or change.is_certain


def files_written_by(code: str) -> Iterator[Touch]:
    """Yield a possible change for each file that a script names, if it writes to any file at all."""
    if _WRITES_IN_CODE.search(code):
        quoted = " ".join(re.findall(r"[\"']([\w./-]{3,200})[\"']", code))
        yield from (Touch(name, is_certain=False) for name in dict.fromkeys(file_names(quoted)))


def _at(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path)) if folder and not path.startswith(("~", "$")) else path


def _placed(change: Change, folder: str) -> Change:
    if isinstance(change, Touch) and change.source:
        change = change._replace(source=_at(folder, change.source))
    return change._replace(path=_at(folder, change.path))


def _operands(arguments: list[str]) -> list[str]:
    return [each for each in arguments if each and not each.startswith("-")]


def _unwrapped(words: list[str]) -> list[str]:
    """Return the words from the program that does the work, which gets its bare name."""
    at = 0
    while at < len(words):
        name = _VERSION.sub("", words[at].rpartition("/")[2].lower())
        following = words[at + 1 : at + 2]
        if (name in _RUNNERS and following in (["run"], ["exec"])) or (name == "python" and following == ["-m"]):
            at += 2
        elif name in _WRAPPERS or name[:1] in "-{0123456789" or "=" in words[at]:
            at += 1
        else:
            return [name, *words[at + 1 :]]
    return ["true"]


def _title(program: Program) -> str:
    name, *arguments = program.words
    operand = next(iter(_operands(arguments)), "")
    is_named = name not in _LOOKERS and len(operand) < 100 and not any(map(str.isspace, operand))
    return f"{name} {operand}".strip() if is_named else name


def _effect(name: str, arguments: list[str], given: str) -> Effect:
    operands = _operands(arguments)
    if arguments in (["--version"], ["--help"]):
        return Effect.NONE
    if name == "find" and (run := next((n for n, each in enumerate(arguments) if each.startswith("-exec")), None)):
        inner, *rest = _unwrapped(arguments[run + 1 :])
        return Effect.NONE if inner in _LOOKERS and not _edits_in_place(inner, rest) else Effect.UNKNOWN
    if name in _LOOKERS:
        return Effect.UNKNOWN if "-delete" in arguments else Effect.NONE
    if name == "git":
        return _git_effect(arguments)
    if name in ("curl", "wget", "http") or (name == "gh" and operands[:1] == ["api"]):
        sends = any(_CHANGING_METHOD.match(each) or _SENDING_OPTION.match(each) for each in arguments)
        return Effect.OUTSIDE if sends or (name == "gh" and "-f" in arguments) else Effect.ROUTINE
    if name in _DATABASES:
        text = "\n".join([*arguments, given])
        return (
            Effect.OUTSIDE if CHANGING_SQL.search(text) else Effect.NONE if "select" in text.lower() else Effect.UNKNOWN
        )
    if name in _MANAGERS:
        verbs = [each.partition("-")[0] for each in operands[:4]]
        verb = next((each for each in verbs if each in _LOOKING_VERBS or each in _OUTWARD_VERBS), "")
        return Effect.NONE if verb in _LOOKING_VERBS else Effect.OUTSIDE
    if name in _BUILDERS:
        return _build_effect(name, operands)
    if name in _FORMATTERS or name in _FILE_HANDLERS:
        return Effect.OUTSIDE if any(":" in each for each in operands) and name == "rsync" else Effect.FILES
    return Effect.OUTSIDE if name in _OUTWARD else Effect.UNKNOWN


def _build_effect(name: str, operands: list[str]) -> Effect:
    """Return a build tool's effect. A task runner runs whatever the project has called a task."""
    tasks = [each for each in operands if each not in ("run", "pip") and "=" not in each and not each.isdigit()][:1]
    if any(word in _OUTWARD_VERBS for task in tasks for word in re.split("[:_-]", task)):
        return Effect.OUTSIDE
    runs_tasks = name in ("make", "just", "npm", "pnpm", "yarn") or operands[:1] == ["run"]
    return Effect.UNKNOWN if runs_tasks and tasks and not _ROUTINE_TASK.search(tasks[0]) else Effect.ROUTINE


def _git_words(arguments: list[str]) -> list[str]:
    """Return git's arguments from the subcommand on."""
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        at += 2 if arguments[at] in ("-C", "-c") else 1
    return arguments[at:] or ["status"]


def _git_effect(arguments: list[str]) -> Effect:
    verb, *rest = _git_words(arguments)
    lists = (verb in _GIT_LISTS and not _operands(rest)) or rest[:1] in (["list"], ["show"], ["--get"], ["--list"])
    if verb in _GIT_LOOKS or lists:
        return Effect.NONE
    return Effect.ROUTINE if verb in ("add", "fetch") else Effect.OUTSIDE


def _edits_in_place(name: str, arguments: list[str]) -> bool:
    return name in ("sed", "perl", "yq", "awk") and any(map(_IN_PLACE.match, arguments))


def _changes(program: Program, effect: Effect) -> Iterator[Change]:
    name, *arguments = program.words
    operands = _operands(arguments)
    outputs = program.outputs + [(each, "-a" in arguments) for each in operands if name == "tee"]
    is_copied = program.input and not program.is_expanded and (name == "tee" or program.words == ["cat"])
    yield from (Write(path, program.input) if is_copied and not adds else Touch(path) for path, adds in outputs)
    verb, *rest = _git_words(arguments) if name == "git" else [""]
    if name in ("apply_patch", "patch") or verb == "apply":
        yield from list(changes_in_patch(program.input or "\n".join(arguments))) or [Touch(".", is_certain=False)]
    elif _edits_in_place(name, arguments):
        scripts = {arguments[at + 1] for at, each in enumerate(arguments[:-1]) if re.fullmatch(r"-\w*e", each)}
        files = [each for each in operands if each not in scripts] if scripts else operands[1:]
        yield from [Touch(each) for each in files] or [Touch(".", is_certain=False)]
    elif name == "rm" or verb == "rm":
        yield from map(Remove, _operands(rest) if verb else operands)
    elif (name in _MOVERS or verb == "mv") and len(moved := _operands(rest) if verb else operands) > 1:
        (*sources, target), is_move = moved, "mv" in (name, verb)
        for source in sources:
            is_folder = len(sources) > 1 or target.endswith(("/", ".")) or (_has_suffix(source) > _has_suffix(target))
            path = posixpath.join(target, posixpath.basename(source)) if is_folder and "*" not in source else target
            yield Touch(path, source=source if is_move and (is_folder or _has_suffix(target)) else "")
        yield from map(Remove, sources if is_move else ())
    elif verb in _GIT_REWRITES and effect and not _keeps_files(verb, rest):
        named = [each for each in _operands(rest) if file_names(each)] if verb in ("checkout", "restore") else []
        yield from [Touch(each) for each in named] or [Touch(".", is_certain=False)]
    elif effect and name != "git" and (name in _FORMATTERS or not _REWRITING_WORDS.isdisjoint(arguments)):
        named = [each for each in operands if "/" in each or "." in each]
        yield from (Touch(each, is_certain=False) for each in named or ["."] if "--check" not in arguments)
    elif name == "find" and effect:
        yield Touch(".", is_certain=False)
    elif effect is Effect.UNKNOWN:
        yield from files_written_by(program.input or "\n".join(each for each in operands if " " in each))
        given = operands[name in _INTERPRETERS :]
        yield from (Touch(each, is_certain=False) for each in given if " " not in each and file_names(each))


def _has_suffix(path: str) -> bool:
    return "." in posixpath.basename(path)


def _keeps_files(verb: str, rest: list[str]) -> bool:
    is_new_branch = rest[:1] in (["-b"], ["-c"]) and len(rest) == 2
    return is_new_branch or (verb == "reset" and "--hard" not in rest) or "--staged" in rest


def _printed(program: Program) -> list[str]:
    """Return the files whose text the program prints."""
    name, *arguments = program.words
    if name == "git" and (words := _git_words(arguments))[0] == "show":
        return [each for each in _operands(words) if ":" in each]  # as it was at a commit, which is in the name
    prints = name in _PRINTERS or _shows_context(name, arguments)
    operands = [each for each in _operands(arguments) if not each.lstrip("+").isdigit()] if prints else []
    return operands[1:] if name in ("sed", "grep", "rg") else operands


def _shows_context(name: str, arguments: list[str]) -> bool:
    """Whether it is a search in one file that prints whole stretches of it, as `grep -A 20` does."""
    options = [each for each in arguments if each.startswith("-")]
    is_plain = all(map(_PLAIN_SEARCH_OPTION.fullmatch, options)) and any(set(each) & set("ABC") for each in options)
    named = [each for each in _operands(arguments) if not each.isdigit()][1:]
    return name in ("grep", "rg") and is_plain and all(map(file_names, named))


def _prints(pipeline: list[Program], step: Action) -> str | None:
    """Return what a pipeline prints, if the command alone shows that."""
    name, *arguments = pipeline[-1].words
    if pipeline[-1].outputs and name != "tee":
        return ""
    if name in _SILENT or (name == "sed" and step.changes):
        return None if any(each in ("-v", "--verbose") for each in arguments) else ""
    if name == "echo" and not re.search(r"[$`\\*]|^-[neE]+ ", text := " ".join(arguments)):
        return f"{text}\n"
    if name == "printf" and (words := arguments[arguments[:1] == ["--"] :]):
        text = words[0].replace("\\n", "\n")
        text = text.replace("%s", words[1]) if len(words) == 2 else text
        return text if len(words) <= 2 and not re.search(r"[$`\\%]", text) else None
    return None


def _view(programs: list[Program], paths: tuple[str, ...]) -> View | None:
    """Return the file whose text a pipeline prints, or None.

    The output is a file's text if one program prints one file, and those after it only cut or number its lines.
    """
    if len(paths) != 1 or re.search(r"[*?$]", paths[0]):
        return None
    first: int | None = 1
    is_whole = True
    is_numbered = is_found = False
    limit = 0
    for name, *arguments in (each.words for each in programs):
        options = [each for each in arguments if each.startswith("-")]
        if _shows_context(name, arguments):
            if is_found or (not is_whole and any("n" in each for each in options)):
                return None
            first = None
            is_whole = False
            is_found = True
            is_numbered |= any("n" in each for each in options)
            continue
        if name not in _PRINTERS or (name == "cat" and set(options) - {"-n"}) or "-c" in options:
            return None
        if name == "get-content" and set(options) - {"-Raw", "-Path"}:
            return None
        is_first_cut, is_whole = is_whole, is_whole and name in ("cat", "nl", "get-content")
        is_numbered |= name == "nl" or (name == "cat" and bool(options))
        skipped = next((int(each) - 1 for each in arguments if re.fullmatch(r"\+\d{1,9}", each)), None)
        count = re.search(r"(?:^| )-(?:n ?)?(\d{1,9})\b", " ".join(arguments)) if name == "head" else None
        limit = int(count[1]) if count and is_first_cut else limit if name in ("cat", "nl") else 0
        if name == "sed":
            script = next(iter(_operands(arguments)), "")
            ranges = [_LINE_RANGE.fullmatch(each.strip()) for each in script.rstrip(";").split(";")]
            if "-n" not in options or not (lines := ranges[0]) or not all(ranges):
                return None
            if (len(ranges) > 1 or options.count("-e") > 1) and not is_numbered:
                return None
            skipped = int(lines[1]) - 1
            limit = int(lines[2]) - skipped if lines[2] and len(ranges) == 1 and is_first_cut else 0
        if name in ("sed", "tail"):
            first = None if first is None or skipped is None else first + skipped
    return View(paths[0], first, is_whole, is_numbered, is_found, limit)
