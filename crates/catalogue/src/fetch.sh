#!/usr/bin/env bash
# Writes one commit's tree as a zip, and prints the commit. Arguments: URL, ref, the zip's path.
set -eu
url=$1 ref=$2 zip=$PWD/$3
export GIT_TERMINAL_PROMPT=0 GIT_DIR=/tmp/repository

git init --quiet --bare --template=
git config --global safe.directory '*'
if [ -n "${PASSWORD:-}" ]; then
  # shellcheck disable=SC2016
  git config credential.helper '!f() { echo username=oauth2; echo "password=$PASSWORD"; }; f'
fi
# A repository must not be able to hide or rewrite files on their way into the zip.
mkdir -p "$GIT_DIR/info"
echo '* -export-ignore -export-subst -text -ident' >"$GIT_DIR/info/attributes"

if git fetch --quiet --depth=1 --no-tags -- "$url" "$ref" 2>/dev/null; then
  ref=FETCH_HEAD
elif [[ $ref =~ ^[0-9a-f]{7,40}$ ]]; then
  # Not every server gives a commit by its hash, and none by a short one.
  git fetch --quiet -- "$url" '+refs/heads/*:refs/heads/*'
else
  # A plain file server gives no shallow copy.
  git fetch --quiet --no-tags -- "$url" "$ref"
  ref=FETCH_HEAD
fi
commit=$(git rev-parse --verify "$ref^{commit}")
git archive --format=zip -1 --output="$zip" "$commit"
echo "$commit"
