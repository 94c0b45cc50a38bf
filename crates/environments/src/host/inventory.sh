#!/bin/sh
# Says, from inside a sandbox, what its image has. inventory.rs reads the lines.
export PATH=/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin

echo "architecture $(uname -m)"
getconf GNU_LIBC_VERSION
IFS=:
for folder in $PATH; do
  for path in "$folder"/*; do
    if [ -f "$path" ] && [ -x "$path" ]; then echo "program $path"; fi
  done
done

for name in python3 python; do
  "$name" -I -S -c 'import os, sys
print("version %s %d.%d %s" % (sys.argv[1], sys.version_info[0], sys.version_info[1], os.path.realpath(sys.executable)))' "$name"
done
node -p '"version node " + process.versions.node + " " + process.execPath'
ruby --disable-gems -rrbconfig -e 'puts "version ruby #{RUBY_VERSION} #{RbConfig.ruby}"'
if uv=$(command -v uv); then echo "version uv $(uv --version | cut -d ' ' -f 2) $uv"; fi

if node=$(node -p process.execPath); then
  for part in lib/node_modules/npm/bin/npm-cli.js share/nodejs/npm/bin/npm-cli.js include/node; do
    if [ -e "${node%/*/*}/$part" ]; then echo "part ${node%/*/*}/$part"; fi
  done
fi
echo "done"
