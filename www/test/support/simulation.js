// Reads and edits the simulation panel.

/** The picture's RGBA bytes. */
export async function pixels(panel) {
  const encoded = await panel.locator("canvas").evaluate((canvas) => {
    const context = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    context.drawImage(canvas, 0, 0);
    return btoa(
      Array.from(context.getImageData(0, 0, canvas.width, canvas.height).data, (it) =>
        String.fromCharCode(it),
      ).join(""),
    );
  });
  return Buffer.from(encoded, "base64");
}

/** Waits until the pixel at the middle has a colour. */
export async function shows(panel, colour) {
  await panel.page().waitForFunction((colour) => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    context.drawImage(document.querySelector("#simulation canvas"), -128, -128);
    return context.getImageData(0, 0, 1, 1).data.slice(0, 3).join() === colour.join();
  }, colour);
}

export const reaches = (panel, step) => panel.getByText(`Step ${step}`, { exact: true }).waitFor();

/** Makes `paint` run `statements` in place of its last one. */
export async function paintWith(panel, statements) {
  const editor = panel.getByLabel("WGSL source");
  const source = (await editor.inputValue()).replace(
    /^.*pixels\[index\(p\)\] = .*$/m,
    `  ${statements}`,
  );
  await editor.fill(source);
  return source.split("\n").indexOf(`  ${statements}`) + 1;
}
