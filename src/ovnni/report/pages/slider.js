const percent = (share) => (share === null ? "none" : `${(100 * share).toFixed(1)}%`);

for (const panel of document.querySelectorAll(".slider")) {
  const points = JSON.parse(panel.dataset.points);
  const input = panel.querySelector("input");
  const show = () => {
    const point = points[input.value];
    const shares = [point.known_kept, point.accuracy_kept, ...point.accepted];
    panel.querySelectorAll("output").forEach((output, row) => {
      output.textContent = percent(shares[row]);
      panel.querySelectorAll("progress")[row].value = shares[row] ?? 0;
    });
    panel.querySelector(".asked").textContent = percent(point.keep);
    panel.querySelector(".keep").textContent = Number(point.keep.toFixed(4));
    input.setAttribute("aria-valuetext", percent(point.keep));
  };
  input.addEventListener("input", show);
  show();
}
