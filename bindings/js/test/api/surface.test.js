// Compares the published types with api.txt, so that no change to them goes unseen, nor any new
// difference from the Rust API. COMPNODE_TEST_UPDATE=1 writes that file again.

import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as compnode from "compnode";
import ts from "typescript";
import { root } from "../support/browser.js";

const entry = join(root, "bindings/js/dist/index.d.ts");
const program = ts.createProgram([entry], { module: ts.ModuleKind.NodeNext, types: [] });
const checker = program.getTypeChecker();

/** Each export as `[name, symbol]`, with those of a namespace in its place. */
function exportsOf(module, prefix = "") {
  return checker.getExportsOfModule(module).flatMap((exported) => {
    const isAlias = exported.flags & ts.SymbolFlags.Alias;
    const [name, symbol] = [exported.name, isAlias ? checker.getAliasedSymbol(exported) : exported];
    return symbol.flags & ts.SymbolFlags.Module
      ? exportsOf(symbol, `${name}.`)
      : [[prefix + name, symbol]];
  });
}

const exported = exportsOf(checker.getSymbolAtLocation(program.getSourceFile(entry))).sort(
  ([a], [b]) => (a < b ? -1 : 1),
);

/** The members of a class or an interface, with static and inherited ones. */
function membersOf(symbol) {
  if (!(symbol.flags & (ts.SymbolFlags.Class | ts.SymbolFlags.Interface))) return [];
  const statics = symbol.exports?.values() ?? [];
  return [...statics, ...checker.getDeclaredTypeOfSymbol(symbol).getProperties()].filter(
    ({ name, declarations }) =>
      /^[a-z]/.test(name) && declarations?.[0].getSourceFile().fileName.includes("/dist/"),
  );
}

function declarations() {
  const printer = ts.createPrinter({ removeComments: true });
  return exported.map(([name, { declarations }]) =>
    declarations
      .map((node) => printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile()))
      .join("\n")
      .replace(/^export (declare )?/gm, "")
      .replace(/^function \w+/, `function ${name}`)
      .replace(/^ +#private;\n/m, ""),
  );
}

/** The public fields, constants and methods of each type of the crate, as rustfmt lays them out. */
function rustMembers() {
  const [members, published] = [new Map(), new Set()];
  const blocks = /^( *)(?:pub struct|impl(?:<.*>)?) (\$?\w+)(?:<.*>)? \{\n([^]*?)^\1\}/gm;
  for (const file of readdirSync(join(root, "src"), { recursive: true })) {
    if (!file.endsWith(".rs") || file.startsWith("bin")) continue;
    const source = readFileSync(join(root, "src", file), "utf8");
    for (const [, , type, body] of source.matchAll(blocks)) {
      // The lower layers have private types with the names of public ones.
      const isOwn = new RegExp(`^pub struct ${type}\\b`, "m").test(source);
      const isHidden = new RegExp(`^(pub\\(.*\\) )?struct ${type}\\b`, "m").test(source);
      if (!isOwn && (isHidden || /^(backend|ops)/.test(file))) continue;
      if (isOwn) published.add(type);
      const items = body.matchAll(/^ +pub (?:const |async |unsafe |fn )*(\w+)/gm);
      const names = [...items].map(([, name]) => name).filter((it) => !it.endsWith("_blocking"));
      // A macro gives the two kinds of sequence what they share.
      const isShared = type === "$type" && file.startsWith("sequence");
      for (const each of isShared ? ["Sequence", "FrozenSequence"] : [type])
        members.set(each, [...(members.get(each) ?? []), ...names]);
    }
  }
  return new Map([...members].filter(([type]) => published.has(type)));
}

function differences() {
  const rust = rustMembers();
  const plain = (name) => name.replaceAll("_", "").toLowerCase();
  const only = (names, others) =>
    [...new Set(names)].filter((it) => !others.map(plain).includes(plain(it))).sort();
  return exported.flatMap(([name, symbol]) => {
    const theirs = rust.get(name.replace(/^Device(?=Buffer|Event)/, ""));
    const ours = membersOf(symbol).map((member) => member.name);
    // A union has no members, options go by their whole names, and Rust's Handle is a driver's.
    if (!theirs || ours.length === 0 || ["Options", "Handle"].includes(name)) return [];
    return Object.entries({ Rust: only(theirs, ours), JavaScript: only(ours, theirs) })
      .filter(([, names]) => names.length > 0)
      .map(([language, names]) => `${name}, only in ${language}: ${names.join(" ")}`);
  });
}

test("the types, and their differences from Rust's, are those of api.txt", () => {
  const path = join(root, "bindings/js/api.txt");
  const listing = `${declarations().join("\n")}\n\n${differences().join("\n")}\n`;
  if (process.env.COMPNODE_TEST_UPDATE) writeFileSync(path, listing);
  assert.deepEqual(listing.split("\n"), readFileSync(path, "utf8").split("\n"));
});

test("every export and member has a doc comment", () => {
  const all = exported.flatMap(([name, symbol]) => [
    [name, symbol],
    // The keys of DataOf are the dtypes.
    ...(name === "DataOf" ? [] : membersOf(symbol).map((it) => [`${name}.${it.name}`, it])),
  ]);
  const bare = all.filter(([, symbol]) => symbol.getDocumentationComment(checker).length === 0);
  assert.ok(all.length > 300);
  assert.deepEqual(
    bare.map(([name]) => name).filter((name) => !name.endsWith("Error.name")),
    [],
  );
});

test("the module exports the values that the types declare, and hides no global", () => {
  const declared = exported.map(([name]) => name.split(".")[0]);
  for (const name of Object.keys(compnode))
    assert.ok(declared.includes(name) && !(name in globalThis), name);
});
