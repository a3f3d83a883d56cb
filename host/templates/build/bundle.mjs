// The bundler's config for `nixie plugin build`. It refuses what cannot work in the sandbox, and keeps source lines.

import { readFileSync } from "node:fs";
import { SourceMap } from "node:module";
import { relative, resolve } from "node:path";

const NO_SOCKETS = "a plugin has no sockets; call services with the SDK's `http`";
const NO_PROCESSES = "a plugin has no processes or threads";
const REFUSED_MODULES = {
  fs: "a plugin has no files; import the data as a module, or pass it in the plugin's settings",
  ...Object.fromEntries(["dgram", "dns", "http", "http2", "https", "net", "tls"].map((name) => [name, NO_SOCKETS])),
  ...Object.fromEntries(["child_process", "cluster", "worker_threads"].map((name) => [name, NO_PROCESSES])),
};
const REFUSED_CODE = [
  [/\bprocess\.env\b/, "a plugin has no environment; pass the value in the plugin's settings"],
  [/\bIntl\.\w+\(/, "the JavaScript engine has no Intl; use a package that does without it"],
];
const IMPORTED_MODULE = /(?:\bfrom|\bimport|\brequire)\s*\(?["'](?:node:)?(\w+)["'/]/;
const STRING_OR_COMMENT = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\/\/.*/g;
const IGNORED_LINE = /^\s*(\/\/|\/?\*|import type )|\/\/ nixie: allow/;
const MAX_LINE_CHARS = 200;

const project = process.cwd();
const inProject = (file) => relative(project, file);
const isSdk = (file) => /^src\/(nixie\/|nixie\.ts$|index\.ts$)/.test(inProject(file));
const isOwn = (file) => /^src\//.test(inProject(file)) && !isSdk(file);

function reasonAgainst(line) {
  const module = IMPORTED_MODULE.exec(line)?.[1];
  if (Object.hasOwn(REFUSED_MODULES, module)) return REFUSED_MODULES[module];
  const code = line.replace(STRING_OR_COMMENT, "");
  return REFUSED_CODE.find(([pattern]) => pattern.test(code))?.[1];
}

const sandbox = {
  name: "nixie-sandbox",
  transform(_, file) {
    const lines = isOwn(file) && /\.[cm]?[jt]s$/.test(file) ? readFileSync(file, "utf8").split("\n") : [];
    for (const [index, line] of lines.entries()) {
      const reason = !IGNORED_LINE.test(line) && reasonAgainst(line);
      if (!reason) continue;
      console.error(`${inProject(file)}:${index + 1}: \`${line.trim()}\` cannot work: ${reason}`);
      process.exit(1);
    }
  },
};

const sourceLines = {
  name: "nixie-source-lines",
  generateBundle({ dir = "dist" }, bundle) {
    const chunk = Object.values(bundle).find((output) => output.type === "chunk");
    const { sources, sourcesContent } = chunk.map;
    const map = new SourceMap(JSON.parse(chunk.map.toString()));
    const texts = new Map(sources.map((source, index) => [source, sourcesContent[index]?.split("\n")]));
    const lines = {};
    for (const [index, code] of chunk.code.split("\n").entries()) {
      const { generatedLine, originalSource, originalLine } = map.findEntry(index, code.length);
      const file = generatedLine === index && resolve(project, "src", dir, originalSource);
      if (!file || isSdk(file)) continue;
      const text = isOwn(file) ? texts.get(originalSource)[originalLine].trim().slice(0, MAX_LINE_CHARS) : undefined;
      lines[index + 1] = { place: `${inProject(file).replace(/^.*node_modules\//, "")}:${originalLine + 1}`, text };
    }
    chunk.code += `\nglobalThis.nixieSourceLines = ${JSON.stringify(lines)};\n`;
    // jco takes no file besides the bundle.
    delete bundle[`${chunk.fileName}.map`];
  },
};

// The bundler would warn that it cannot find what nixie provides.
export default { external: [/^nixie:/], plugins: [sandbox, sourceLines], output: { sourcemap: "hidden" } };
