#!/usr/bin/env bash
# Writes one commit's tree as a zip. Arguments: the URL, the zip's path, and one or more refs, of which
# it takes the first that exists. Prints that ref, the commit and its submodules, each ended by a NUL.
set -eu
url=$1 zip=$PWD/$2
shift 2
export GIT_TERMINAL_PROMPT=0 GIT_DIR=/tmp/repository

git init --quiet --bare --template=
git config --global safe.directory '*'
if [ -n "${PASSWORD:-}" ]; then
  # shellcheck disable=SC2016
  git config credential.helper '!f() { echo "username=$LOGIN"; echo "password=$PASSWORD"; }; f'
fi
# A repository must not be able to hide or rewrite files on their way into the zip.
mkdir -p "$GIT_DIR/info"
echo '* -export-ignore -export-subst -text -ident' >"$GIT_DIR/info/attributes"

# The last ref is tried even if it is not listed, since it may be a commit.
if [ $# -gt 1 ]; then
  listed=$(git ls-remote -- "$url" "$@")
  while [ $# -gt 1 ] && ! cut -f2 <<<"$listed" | grep -qxF -e "$1" -e "refs/$1" -e "refs/heads/$1" -e "refs/tags/$1"; do
    shift
  done
fi
ref=$1

if git fetch --quiet --depth=1 --no-tags -- "$url" "$ref" 2>/dev/null; then
  ref=FETCH_HEAD
elif [[ $ref =~ ^[0-9a-f]{7,40}$ ]]; then
  # Not every server gives a commit by its hash, and none by a short one.
  git fetch --quiet -- "$url" '+refs/heads/*:refs/heads/*' '+refs/tags/*:refs/tags/*'
else
  # A plain file server gives no shallow copy.
  git fetch --quiet --no-tags -- "$url" "$ref"
  ref=FETCH_HEAD
fi
if ! commit=$(git rev-parse --quiet --verify "$ref^{commit}"); then
  echo "it has no commit $1" >&2
  exit 1
fi
git archive --format=zip -1 --output="$zip" "$commit"
printf '%s\0' "$1" "$commit"
git ls-tree -r -z "$commit" | sed -zn 's/^160000 commit //p'
