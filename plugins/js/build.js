// Builds a project into a component. `sconce plugin build` runs it.
// Usage: node build.js TOOLS PROJECT OUTPUT WORLD...     TOOLS has what package.json lists.

import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import {
  appendFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { SourceMap, createRequire } from "node:module";
import { dirname, join, relative, resolve, sep } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

import { placeAt } from "./sconce/places.js";

/** @import { Places } from "./sconce/places.js" */

const [tools, project, output, ...worlds] = process.argv.slice(2);
const helpers = dirname(fileURLToPath(import.meta.url));
const work = join(helpers, "../js-build");
const jco = join(tools, "node_modules/@bytecodealliance/jco/dist");

const IMPORTS = {
  context: "context",
  keyValue: "key-value",
  files: "files",
  outbound: "outbound",
  jobs: "jobs",
};
/** @type {Record<string, string>} */
const EXPORTS = {
  api: "handler",
  template: "renderer",
  sampler: "policies",
  formatter: "filters",
  "job-worker": "worker",
};

/**
 * @param {string} message
 * @returns {never}
 */
function stop(message) {
  console.error(message.trimEnd());
  process.exit(1);
}

/** Writes one world that includes those asked for, and returns the contract's version. */
function writeWorld() {
  cpSync(join(helpers, "../wit"), join(work, "wit"), { recursive: true });
  const path = join(work, "wit/worlds.wit");
  appendFileSync(
    path,
    `\nworld plugin { ${worlds.map((world) => `include ${world};`).join(" ")} }\n`,
  );
  return /^package sconce:plugin@(.*);/m.exec(readFileSync(path, "utf8"))?.[1];
}

/** @param {string | undefined} version */
function writeEntry(version) {
  const { routes } = JSON.parse(readFileSync(join(project, "plugin.json"), "utf8").trimStart());
  const manifest = {
    kind: worlds[0],
    routes: routes ?? [],
    hasJobs: worlds.includes("job-worker"),
  };
  const imports = { ...IMPORTS, ...(worlds[0] === "api" && { inference: "inference" }) };
  const lines = [
    ...Object.entries(imports).map(
      ([name, wit]) => `import * as ${name} from "sconce:plugin/${wit}@${version}";`,
    ),
    `import { exportsOf } from ${JSON.stringify(join(helpers, "sconce/exports.js"))};`,
    `import * as plugin from ${JSON.stringify(join(project, "plugin.js"))};`,
    `const all = exportsOf(plugin, ${JSON.stringify(manifest)}, { ${Object.keys(imports)} });`,
    ...worlds.map((world) => `export const ${EXPORTS[world]} = all.${EXPORTS[world]};`),
  ];
  writeFileSync(join(work, "entry.js"), lines.join("\n"));
}

/** @returns {Promise<{ code: string, map: any }>} */
async function bundle() {
  const { rolldown } = await import(
    pathToFileURL(createRequire(`${tools}/`).resolve("rolldown")).href
  );
  const bundler = await rolldown({
    input: join(work, "entry.js"),
    cwd: project,
    platform: "browser",
    // An editor's settings are not the build's.
    tsconfig: false,
    external: [/^sconce:plugin\//],
    resolve: { alias: { sconce: join(helpers, "sconce/index.js") } },
    /** @param {string} level @param {{ code?: string, message: string }} log */
    onLog(level, { code, message }) {
      if (code === "UNRESOLVED_IMPORT") {
        stop(
          `${message}\nInstall packages with \`npm install\`. A plugin has none of Node's own modules.`,
        );
      }
      if (level === "warn" && code !== "PLUGIN_TIMINGS") console.error(message);
    },
  });
  const made = await bundler.generate({
    dir: work,
    format: "esm",
    codeSplitting: false,
    sourcemap: "hidden",
  });
  return made.output[0];
}

/**
 * @param {{ code: string, map: any }} bundled
 * @returns {Places}
 */
function placesOf({ code, map }) {
  const entries = new SourceMap(JSON.parse(map.toString()));
  const { sources } = entries.payload;
  const nameOf = (/** @type {string} */ file) =>
    file.startsWith(dirname(helpers) + sep) ? "" : relative(project, file);
  const names = new Map(sources.map((source) => [source, nameOf(resolve(work, source))]));
  return code.split("\n").map((text, line) => {
    /** @type {Places[number]} */
    const starts = [];
    for (const { index: column } of text.matchAll(/[\w$]+|\S/g)) {
      const entry = entries.findEntry(line, column);
      if (!("originalSource" in entry)) continue;
      const name = names.get(entry.originalSource);
      const place = name ? `${name}:${entry.originalLine + 1}` : "";
      if (place !== starts.at(-1)?.[1]) starts.push([column, place]);
    }
    return starts;
  });
}

/**
 * Words what jco said in the author's terms.
 * @param {string} said
 * @param {Places} places
 */
function explain(said, places) {
  if (said.includes("You cannot call arbitrary imported functions")) {
    return "Code outside a function runs at build, where there are no timers and no `crypto`. Move it into a function.";
  }
  const [, message, stack] = /bundle\.js:\d+:\d+ ([^]*?)\nStack:\n([^]*)/.exec(said) ?? [];
  const inBundle = /\S*bundle\.js:(\d+):(\d+)/g;
  if (!message)
    return said.replace(inBundle, (place, line, column) => placeAt(places, line, column) || place);
  const frames = [...stack.matchAll(inBundle)].map(([, line, at]) => placeAt(places, line, at));
  return [message, ...frames.filter(Boolean).map((place) => `  at ${place}`)].join("\n");
}

rmSync(work, { recursive: true, force: true });
mkdirSync(work);
writeEntry(writeWorld());
const bundled = await bundle().catch((error) => stop(error.message));
const places = placesOf(bundled);

// The engine has no tables for `\p{...}`, so jco spells them out. That keeps each line in its place.
const { rewriteUnicodePropertyEscapes } = await import(
  pathToFileURL(join(jco, "engine-compat.js")).href
);
const code = rewriteUnicodePropertyEscapes(bundled.code) ?? bundled.code;
const source = `${code}\nglobalThis.sconcePlaces = ${JSON.stringify(JSON.stringify(places))};\n`;
writeFileSync(join(work, "bundle.js"), source);

// No two builds give the same bytes, so a needless one would also be compiled anew.
const [stamp, digest] = [`${output}.sources`, createHash("sha256").update(source).digest("hex")];
if (existsSync(output) && existsSync(stamp) && readFileSync(stamp, "utf8") === digest)
  process.exit();
rmSync(stamp, { force: true });

const command = [
  join(jco, "jco.js"),
  "componentize",
  "bundle.js",
  "--wit",
  "wit",
  "--world-name",
  "plugin",
];
const rest = ["--out", output, "--disable", "http", "fetch-event"];
const done = spawnSync(process.execPath, [...command, ...rest], {
  cwd: work,
  encoding: "utf8",
  maxBuffer: Infinity,
});
if (done.status !== 0)
  stop(explain(done.stderr || `jco failed: ${done.error ?? done.signal}`, places));
process.stderr.write(done.stdout.replace(/^.*Successfully written.*\n/m, ""));
writeFileSync(stamp, digest);
