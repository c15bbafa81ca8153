// Reads a message from each line, given in hex, and writes what `JSON.parse` finds in it.
// An object becomes its pairs, so that `__proto__` is seen only if it is a key, and a number becomes 0.
import { readFileSync } from "node:fs";

function shape(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(shape);
  if (typeof value === "number") return 0;
  if (typeof value !== "object" || value === null) return value;
  return { pairs: Object.entries(value).map(([key, inner]) => [key, shape(inner)]) };
}

for (const line of readFileSync(0, "ascii").trim().split("\n")) {
  console.log(JSON.stringify(shape(JSON.parse(Buffer.from(line, "hex").toString()))));
}
