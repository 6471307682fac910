// What in a report is wrong, and what to do about it.
#pragma once

#include "facts.hpp"

namespace doctor {

// A list of {topic, text}.
json advise(const json& report);

}  // namespace doctor
