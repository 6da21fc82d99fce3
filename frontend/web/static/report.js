// Fits the report's frame to its content, and lists the report's sections. The report itself runs no script.

const frame = document.getElementById("report");

function connectReport() {
  const report = frame.contentDocument;
  if (!report?.querySelector("h1")) return;
  // The frame is narrower than the page for which the report is laid out, and this page has the title.
  report.querySelector("h1").hidden = true;
  Object.assign(report.body.style, { fontSize: "14px", marginBlock: "1rem" });
  for (const cell of report.querySelectorAll("#classes td")) cell.style.whiteSpace = "nowrap";
  const resizeFrame = () => (frame.style.height = `${report.documentElement.offsetHeight + 4}px`);
  new ResizeObserver(resizeFrame).observe(report.body);
  const buttons = [...report.querySelectorAll("h2")].map((heading) => {
    const button = Object.assign(document.createElement("button"), { textContent: heading.textContent });
    button.addEventListener("click", () => heading.scrollIntoView());
    return button;
  });
  document.getElementById("report-sections").replaceChildren(...buttons);
}

frame.addEventListener("load", connectReport);
connectReport();
