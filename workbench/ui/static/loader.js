// `sources` maps file names to modules, each after those it imports (see assets.py).
// A module that comes from a blob cannot import by relative path, so each gets a URL of its own.

const urls = {};
for (const [name, source] of Object.entries(sources)) {
  const linked = source.replace(/\bfrom "\.\/([\w.-]+\.js)"/g, (_, file) => `from "${urls[file]}"`);
  const blob = new Blob([linked, `\n//# sourceURL=workbench/${name}`], { type: "text/javascript" });
  urls[name] = URL.createObjectURL(blob);
}
const entry = import(Object.values(urls).at(-1));
entry.finally(() => Object.values(urls).forEach((url) => URL.revokeObjectURL(url)));

// Not awaited above: anywidget gives up on a module that takes two seconds to load.
export default { render: async (context) => (await entry).default.render(context) };
