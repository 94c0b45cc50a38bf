#!/usr/bin/env bash
# Drives the machine's Chromium from a sandbox: by Playwright, by Puppeteer, and by its own command.
set -euo pipefail

command -v chromium >/dev/null || apt-get install -y -qq --no-install-recommends chromium >/dev/null
if [[ -z ${SKILLPEN:-} ]]; then
  cargo build --workspace
  SKILLPEN=$PWD/target/debug/skillpen
fi
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export SKILLPEN_HOME=$folder/data
mkdir "$folder/skill" "$folder/project"

cd "$folder/skill"
printf -- '---\nname: skill\ndescription: Takes a picture of a page.\n---\n' >SKILL.md
cat >by_playwright.py <<'END'
import pathlib, sys
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    page = playwright.chromium.launch().new_page()
    page.goto(pathlib.Path(sys.argv[1]).resolve().as_uri())
    page.screenshot(path=sys.argv[2])
    print(page.content())
END
cat >by_puppeteer.mjs <<'END'
import puppeteer from "puppeteer";
const browser = await puppeteer.launch();
const page = await browser.newPage();
await page.goto(`file://${process.cwd()}/${process.argv[2]}`);
await page.screenshot({ path: process.argv[3] });
console.log(await page.content());
await browser.close();
END
cat >by_command.sh <<'END'
chromium --headless --screenshot="$2" "$1"
chromium --headless --dump-dom "$1"
END

cd "$folder/project"
echo "<body><script>document.body.append('sum ' + (40 + 2))</script>" >page.html
for script in by_playwright.py by_puppeteer.mjs by_command.sh; do
  page=$("$SKILLPEN" run ../skill "$script" --yes -- page.html "$script.png" </dev/null)
  grep -q 'sum 42' <<<"$page"
  [[ $(head -c 4 "$script.png" | tail -c 3) == PNG ]]
  echo "ok $script"
done
