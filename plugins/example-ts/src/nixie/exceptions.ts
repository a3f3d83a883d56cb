// Reports an uncaught exception with the lines of the TypeScript source, and not those of the bundle.

/** `nixie plugin build` lists here each line of the bundle that is not the SDK's, by its number. */
declare const nixieSourceLines: Record<string, { place: string; text?: string }> | undefined;

/** nixie puts these lines into the dead letter and not into its log, since they may quote the record. */
export function reportException(error: unknown): never {
  const lines = typeof nixieSourceLines === "undefined" ? {} : nixieSourceLines;
  const stack = (error instanceof Error && error.stack) || "";
  const frames = stack.split("\n").flatMap((frame) => {
    const line = lines[/\bindex\.js:(\d+):\d+$/.exec(frame)?.[1] ?? ""];
    return line ? [line] : [];
  });
  // Only the project's own lines have their text.
  const own = frames.find((frame) => frame.text !== undefined);
  console.error(`nixie-exception: ${describe(error)}${own ? ` at ${own.place}` : ""}`.replace(/[\r\n]+/g, " "));
  for (const { place, text } of frames) console.error(`nixie-stack: at ${place}${text ? `: ${text}` : ""}`);
  throw new Error("uncaught exception");
}

function describe(error: unknown): string {
  // A long message must leave room for the place.
  return String(error).slice(0, 512);
}
