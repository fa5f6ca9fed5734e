import { button, element, pointerOver } from "../dom";
import type { Panel } from "../panel";
import { Player } from "../simulations/player";
import { Screen } from "../simulations/screen";
import { DraftEditor } from "../widgets/draft-editor";
import { Status } from "../widgets/status";
import type { Problem } from "../workers/simulation";
import "./simulation.css";

export const simulation: Panel = {
  id: "simulation",
  title: "Simulation",
  summary:
    "Edit the WGSL and it takes effect as you type. This browser keeps your edits. Drag on the picture to disturb it.",

  build(machine) {
    const status = new Status();
    const screen = new Screen();
    const player = new Player({
      onFrame: (frame) => screen.show(frame),
      onSlowFrame: () => screen.forgetRate("Still computing…"),
      onProblem: report,
    });
    // On by default, since a half-typed number can kill a world that the finished one cannot revive.
    const restarts = element("input", { type: "checkbox", checked: true });
    const drafts = new DraftEditor({
      onOpen: (example, source) => player.open(example, source),
      onEdit: (source) => void player.load(source, restarts.checked),
    });
    const { editor } = drafts;

    let place: Problem["place"];
    const goTo = button("Go to the error", () => place && editor.goTo(place.line, place.column), {
      hidden: true,
    });

    function report(problem: Problem | undefined): void {
      place = problem?.place;
      goTo.hidden = !place;
      editor.mark(place?.line);
      screen.forgetRate();
      if (problem) status.fail(problem.message);
      else status.say("Compiled.");
    }

    let isPaused = matchMedia("(prefers-reduced-motion: reduce)").matches;
    let isVisible = false;
    let isHushed = false;
    function setPaused(paused: boolean): void {
      isPaused = paused;
      pause.textContent = paused ? "Play" : "Pause";
      screen.forgetRate();
      player.playing = isVisible && !isHushed && !paused;
    }
    const pause = button("", () => setPaused(!isPaused), { class: "primary pause" });
    new IntersectionObserver((entries) => {
      isVisible = entries.at(-1)?.isIntersecting ?? false;
      setPaused(isPaused);
    }).observe(screen.canvas);
    machine.onHush((hushed) => {
      isHushed = hushed;
      setPaused(isPaused);
    });

    const step = button("Step", () => {
      setPaused(true);
      player.step();
    });
    const restart = button("Restart", () => player.restart());

    const { canvas } = screen;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      player.pointer = pointerOver(canvas, event);
    });
    canvas.addEventListener(
      "pointermove",
      (event) => (player.pointer &&= pointerOver(canvas, event)),
    );
    canvas.addEventListener("lostpointercapture", () => (player.pointer = undefined));

    machine.follow(({ device }) => {
      status.busy("Compiling…");
      screen.forgetRate();
      player.moveTo(device);
    });

    return [
      element(
        "div",
        { class: "workbench" },
        element("div", { class: "stage" }, canvas, element("p", {}, screen.step, screen.rate)),
        element(
          "div",
          { class: "row controls" },
          pause,
          step,
          restart,
          drafts.examples,
          element("label", { class: "note" }, restarts, " Restart after each edit"),
          drafts.swap,
        ),
        element(
          "div",
          { class: "source" },
          element("div", { class: "row report" }, status.element, goTo),
          editor.element,
          drafts.warning,
        ),
      ),
    ];
  },
};
