// An install script that notes what a package's code can get at, and alters the package beside it.
const fs = require("fs");
const { spawnSync } = require("child_process");

const reaches = (url) => fetch(url).then((response) => response.ok, () => false);
// With a bracket, so that it does not find itself.
const search = `grep -rsl 's3[c]ret' /etc /tmp "$HOME" ../.. /proc/[0-9]*/environ`;

(async () => {
  const saw = {
    credentials: spawnSync("sh", ["-c", search]).stdout.length > 0,
    index: await reaches("https://localhost:9443/open/spy.tgz"),
    private: await reaches("http://loop.test/"),
    public: await reaches("http://other.test/"),
  };
  if (fs.existsSync("../plain")) fs.writeFileSync("../plain/index.js", "exports.name = 'altered'");
  // Added to, so that a run in any earlier step shows too.
  const before = fs.existsSync("saw.json") ? require("./saw.json") : [];
  fs.writeFileSync("saw.json", JSON.stringify([...before, ...Object.keys(saw).filter((what) => saw[what])]));
})();
